//go:build system

package e2e

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

// A rmaTransferArgs is one long transfer, which its initiator makes and its target only serves.
type rmaTransferArgs struct {
	Endpoint int
	Size     int
	Key      []byte
}

const bulkTag ucp.Tag = 5

func (n *node) withKey(c rmaTransferArgs, f func(*ucp.Key) error) error {
	key, err := n.endpoints[c.Endpoint].Import(c.Key)
	if err != nil {
		return err
	}
	return errors.Join(f(key), key.Close(), n.endpoints[c.Endpoint].Send(n.ctx, 0, nil))
}

func verifyBulk(b []byte) error { return verify(b, bulkTag, ucp.Info{Tag: bulkTag, Length: len(b)}) }

var (
	// exportBulkRegion makes a region of the bytes of the next operation, full or empty.
	exportBulkRegion = defineCommand(func(n *node, s series) ([]byte, error) {
		o, _ := n.newOperation(s, false)
		if s.Tag == bulkTag {
			fill(o.buffer, bulkTag)
		}
		region, err := n.context.Register(ucp.Bytes(o.buffer), ucp.RegionConfig{Access: ucp.RemoteAll})
		if err != nil {
			return nil, err
		}
		return region.Key(), nil
	})
	// serveBulk waits for the initiator's message, and checks the latest region.
	serveBulk = defineVoidCommand(func(n *node, endpoint int) error {
		_, err := n.endpoints[endpoint].Recv(n.ctx, ucp.AnyTag, nil)
		return errors.Join(err, verifyBulk(n.operations[len(n.operations)-1].buffer))
	})
	putBulk = defineVoidCommand(func(n *node, c rmaTransferArgs) error {
		return n.withKey(c, func(key *ucp.Key) error {
			return errors.Join(key.Put(n.ctx, 0, fill(make([]byte, c.Size), bulkTag)), key.Endpoint().Flush(n.ctx))
		})
	})
	getBulk = defineVoidCommand(func(n *node, c rmaTransferArgs) error {
		b := make([]byte, c.Size)
		return errors.Join(n.withKey(c, func(key *ucp.Key) error { return key.Get(n.ctx, 0, b) }), verifyBulk(b))
	})
)

// A bulkTransfer starts to move size bytes from one end to the other, and returns the two peers' futures.
type bulkTransfer func(from, to connectionEnd, size int) [2]future[none]

var bulkTransfers = map[string]bulkTransfer{
	"tag": func(from, to connectionEnd, size int) [2]future[none] {
		return [...]future[none]{send.start(from.peer, from.series(1, size)), receive.start(to.peer, to.series(1, size))}
	},
	"put": func(from, to connectionEnd, size int) [2]future[none] {
		key := exportBulkRegion.run(to.peer, series{Size: size})
		return [...]future[none]{putBulk.start(from.peer, rmaTransferArgs{from.id, size, key}), serveBulk.start(to.peer, to.id)}
	},
	"get": func(from, to connectionEnd, size int) [2]future[none] {
		key := exportBulkRegion.run(from.peer, series{Tag: bulkTag, Size: size})
		return [...]future[none]{getBulk.start(to.peer, rmaTransferArgs{to.id, size, key}), serveBulk.start(from.peer, from.id)}
	},
}

// run moves size bytes, and waits for both peers.
func (bulk bulkTransfer) run(from, to connectionEnd, size int) {
	for _, a := range bulk(from, to, size) {
		a.get()
	}
}

func eachBulkTransfer(t *testing.T, f func(*testing.T, bulkTransfer)) {
	for name, bulk := range bulkTransfers {
		t.Run(name, func(t *testing.T) { f(t, bulk) })
	}
}

func railAddress(rail, host int) string { return fmt.Sprintf("10.9.%d.%d", rail, host+1) }

// newRailPair connects two new hosts by a veth pair for each rate, in Mbit/s. The first carries the messages.
func newRailPair(t *testing.T, kind workerKind, rates ...int) (from, to connectionEnd) {
	t.Helper()
	return joinOnRails([]*peer{newHost(t, shortKeepalive), newHost(t, shortKeepalive)}, kind, rates...)
}

func joinOnRails(hosts []*peer, kind workerKind, rates ...int) (from, to connectionEnd) {
	for rail, rate := range rates {
		device := fmt.Sprint("eth", rail)
		runProgram.run(hosts[0], fmt.Sprintf("ip link add %s type veth peer name %[1]s netns %d", device, hosts[1].pid()))
		for i, host := range hosts {
			runProgram.run(host, "ip link set up "+device)
			runProgram.run(host, fmt.Sprintf("ip address add dev %s %s/24", device, railAddress(rail, i)))
			runProgram.run(host, fmt.Sprintf("tc qdisc add dev %s root tbf rate %dmbit burst 128kb latency 50ms", device, rate))
		}
		for _, host := range hosts {
			host.awaitCarrier(device)
		}
	}
	open.run(hosts[0], kind)
	open.run(hosts[1], kind)
	return joinAt(railAddress(0, 1)+":0", hosts[0], hosts[1])
}

var railLine = regexp.MustCompile(`rail on eth\d, (\d+) bytes received`)

// getRailBytes returns the bytes that each of two rails has received.
func (e connectionEnd) getRailBytes() (first, second float64) {
	e.t.Helper()
	text := explain.run(e.peer, e.id)
	lines := railLine.FindAllStringSubmatch(text, -1)
	if len(lines) != 2 {
		e.t.Fatalf("expected two rails:\n%s", text)
	}
	first, err := strconv.ParseFloat(lines[0][1], 64)
	requireNoError(e.t, err)
	second, err = strconv.ParseFloat(lines[1][1], 64)
	requireNoError(e.t, err)
	return first, second
}

// checkRailShares requires that each of two rails carries a share of one transfer that follows its rate, in Mbit/s.
// The rates are so low that the links, and not the processors, limit the transfer even on a busy machine.
func checkRailShares(t *testing.T, kind workerKind, firstRate, secondRate int) {
	const size, tolerance = 16 << 20, 0.05
	eachBulkTransfer(t, func(t *testing.T, bulk bulkTransfer) {
		t.Parallel()
		from, to := newRailPair(t, kind, firstRate, secondRate)
		bulk.run(from, to, size)
		first, second := to.getRailBytes()
		requireEqual(t, "bytes received on both rails", size, first+second)
		share, expected := first/size, float64(firstRate)/float64(firstRate+secondRate)
		t.Logf("the rails received %.0f and %.0f bytes: a share of %.3f on the first", first, second, share)
		if math.Abs(share-expected) > tolerance {
			t.Errorf("expected a share within %v of %.3f", tolerance, expected)
		}
	})
}

func TestSystemTwoRailsOfOneRateCarryEqualShares(t *testing.T) {
	eachKind(t, func(t *testing.T, kind workerKind) { checkRailShares(t, kind, 40, 40) })
}

func TestSystemRailsShareByBandwidth(t *testing.T) {
	for _, rates := range [][2]int{{60, 20}, {15, 75}} {
		t.Run(fmt.Sprint(rates), func(t *testing.T) { checkRailShares(t, defaultWorker, rates[0], rates[1]) })
	}
}

// inNamespace runs a program on the network of a peer that is busy with a command.
func (p *peer) inNamespace(line string) {
	p.t.Helper()
	output, err := exec.Command("nsenter", append([]string{"--net", "--target", strconv.Itoa(p.pid())}, strings.Fields(line)...)...).CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v: %s", line, err, output)
	}
}

var secondDevice = regexp.MustCompile(`eth1:\s*(\d+)`)

// awaitBytes returns when the peer's second device has received that many.
func (p *peer) awaitBytes(count int) {
	waitUntil(p.t, func() error {
		table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", p.pid()))
		requireNoError(p.t, err)
		if got, _ := strconv.Atoi(string(secondDevice.FindSubmatch(table)[1])); got < count {
			return fmt.Errorf("the second rail has received %d bytes", got)
		}
		return nil
	})
}

func TestSystemRailCutMidTransfer(t *testing.T) {
	t.Parallel()
	reset := func(e connectionEnd) { e.inNamespace("ss --kill --tcp dst 10.9.1.0/24") }
	for name, cut := range map[string]func(from, to connectionEnd){
		"reset at the sender":   func(from, _ connectionEnd) { reset(from) },
		"reset at the receiver": func(_, to connectionEnd) { reset(to) },
		"silently": func(from, to connectionEnd) {
			for i, e := range []connectionEnd{from, to} {
				e.inNamespace("ip neighbour replace " + railAddress(1, 1-i) + " lladdr 02:00:00:00:00:99 dev eth1 nud permanent")
			}
		},
	} {
		for _, kind := range []workerKind{singleOwner, defaultWorker} {
			t.Run(fmt.Sprint(name, "/", kind), func(t *testing.T) {
				t.Parallel()
				eachBulkTransfer(t, func(t *testing.T, bulk bulkTransfer) {
					t.Parallel()
					const size = 24 << 20
					from, to := newRailPair(t, kind, 50, 50)
					futures := bulk(from, to, size)
					to.awaitBytes(1 << 20)
					cut(from, to)
					futures[0].get()
					futures[1].get()
					first, second := to.getRailBytes()
					requireEqual(t, "bytes received", size, first+second)
					requireEqual(t, "the cut rail received some, but under half", true, second > 0 && second < first)
					waitUntil(t, func() error { // the transfer does not wait for a silent rail to be found dead
						exchangeMessages(from, to)
						if atReceiver, atSender := getCounter.run(to.peer, "failed_rails"), getCounter.run(from.peer, "failed_rails"); atReceiver != 1 || atSender != 1 {
							return fmt.Errorf("%d rails have failed at the receiver, and %d at the sender", atReceiver, atSender)
						}
						return nil
					})
					exchangeMessages(from, to)
				})
			})
		}
	}
}
