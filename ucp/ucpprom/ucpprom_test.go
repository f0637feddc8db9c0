package ucpprom_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/ucpprom"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*testing.T
	context  *ucp.Context
	registry *prometheus.Registry
}

func newFixture(t *testing.T) *fixture {
	c, err := ucp.Open(ucp.Config{Transports: `\shm`, LogLevel: "error", HeaderBudget: 5000})
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	r := &fixture{t, c, prometheus.NewPedanticRegistry()}
	must(t, r.registry.Register(ucpprom.NewCollector(c)))
	return r
}

func (r *fixture) worker(config ucp.WorkerConfig) *ucp.Worker {
	w, err := r.context.NewWorker(config)
	must(r.T, err)
	return w
}

func (r *fixture) connect(dialer, acceptor *ucp.Worker) (dialed, accepted *ucp.Endpoint) {
	l, err := acceptor.Listen("127.0.0.1:0")
	must(r.T, err)
	dialed, err = dialer.Dial(r.Context(), l.Addr().String())
	must(r.T, err)
	accepted, err = l.Accept(r.Context())
	must(r.T, errors.Join(err, l.Close()))
	return dialed, accepted
}

// scrape returns each value under its name and its labels' values.
func (r *fixture) scrape() map[string]float64 {
	families, err := r.registry.Gather()
	must(r.T, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "gocx_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetValue()
			}
			values[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return values
}

// expect takes -1 for a series that must be absent.
func (r *fixture) expect(expected map[string]float64) {
	r.Helper()
	all, got := r.scrape(), map[string]float64{}
	for key := range expected {
		value, found := all[key]
		got[key] = value
		if !found {
			got[key] = -1
		}
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		r.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestGaugesFollowTheLoad(t *testing.T) {
	r := newFixture(t)
	ctx := t.Context()
	out, in := r.connect(r.worker(ucp.WorkerConfig{Name: "a"}), r.worker(ucp.WorkerConfig{Name: "b"}))
	var long ucp.Request
	large := make([]byte, 8<<20)
	_, err := out.Stream().Write(ctx, []byte("12345"))
	out.StartSend(&long, 1, ucp.Bytes(large))
	must(t, errors.Join(err, out.Send(ctx, 2, make([]byte, 1000))))
	_, err = in.Worker().Probe(ctx, in, ucp.Match{Tag: 2})
	must(t, err)
	r.expect(map[string]float64{
		"open_endpoints shm a": 1, "pending_sends a": 1, "rendezvous_sends_total a": 1, "unread_stream_bytes a": 0,
		"unread_stream_bytes b": 5, "held_headers b": 1, "header_budget b": 5000, "unexpected_messages_total b": 2,
	})
	if held := r.scrape()["unreceived_bytes b"]; held < 1000 || held > 2000 {
		t.Errorf("a message of 1000 bytes holds %v", held)
	}

	_, err1 := in.Recv(ctx, ucp.AnyTag, large[:0])
	_, err2 := in.Recv(ctx, ucp.AnyTag, make([]byte, 1000))
	_, err3 := in.Stream().Read(ctx, make([]byte, 5))
	_, err4 := long.Wait(ctx)
	must(t, errors.Join(err2, err3, err4))
	if !errors.Is(err1, ucp.ErrTruncated) {
		t.Fatal(err1)
	}
	r.expect(map[string]float64{"pending_sends a": 0, "unread_stream_bytes b": 0, "held_headers b": 0, "unreceived_bytes b": 0})
	must(t, out.Close())
	r.expect(map[string]float64{"open_endpoints shm a": 0})

	problems, err := testutil.GatherAndLint(r.registry)
	must(t, err)
	if len(problems) > 0 {
		t.Errorf("against Prometheus's conventions: %v", problems)
	}
}

func TestWorkersOfOneNameAreSummedAndCountersNeverFall(t *testing.T) {
	r := newFixture(t)
	a, b := r.worker(ucp.WorkerConfig{Name: "w"}), r.worker(ucp.WorkerConfig{Name: "w"})
	r.connect(a, b)
	r.expect(map[string]float64{"open_workers w": 2, "handshakes_done_total w": 2})
	r.connect(a, b)
	must(t, a.Close())
	for range 2 {
		r.expect(map[string]float64{"open_workers w": 1, "handshakes_done_total w": 4})
	}
	must(t, r.context.Close())
	r.expect(map[string]float64{"open_workers w": -1, "handshakes_done_total w": 4})
}

func TestSingleOwnerWorkerHasItsLastGauges(t *testing.T) {
	r := newFixture(t)
	r.connect(r.worker(ucp.WorkerConfig{Name: "w", SingleOwner: true}), r.worker(ucp.WorkerConfig{}))
	r.expect(map[string]float64{"open_workers w": 1, "handshakes_done_total w": 1, "header_budget w": 5000, "pending_sends ": 0})
}

func TestNamesStayText(t *testing.T) {
	r := newFixture(t)
	r.worker(ucp.WorkerConfig{Name: "a\"} 1\nforged{x=\"\x1b[2J\xff"})
	must(t, testutil.GatherAndCompare(r.registry, strings.NewReader(`
# HELP gocx_open_workers Open workers with this name.
# TYPE gocx_open_workers gauge
gocx_open_workers{worker="a\"} 1\\nforged{x=\"\\x1b[2J`+"\ufffd"+`"} 1
`), "gocx_open_workers"))
}

func TestOnlyThisPackageLinksTheClient(t *testing.T) {
	for pkg, expected := range map[string]bool{".": true, "..": false, "../ucpnet": false} {
		deps, err := exec.Command("go", "list", "-deps", pkg).Output()
		must(t, err)
		if got := strings.Contains(string(deps), "github.com/prometheus/"); got != expected {
			t.Errorf("%s depends on the Prometheus client: %t", pkg, got)
		}
	}
}

func TestMessagesAndBytesAreCounted(t *testing.T) {
	r := newFixture(t)
	out, in := r.connect(r.worker(ucp.WorkerConfig{Name: "a", SingleOwner: true}), r.worker(ucp.WorkerConfig{Name: "b"}))
	r.scrape()
	for range 3 {
		must(t, out.Send(t.Context(), 1, make([]byte, 100)))
		_, err := in.Recv(t.Context(), ucp.AnyTag, make([]byte, 100))
		must(t, err)
	}
	must(t, r.context.Close()) // or else they would show within a second
	r.expect(map[string]float64{"sent_messages_total a": 3, "sent_bytes_total a": 300, "received_messages_total b": 3, "received_bytes_total b": 300})
}
