//go:build mlx5

package rcmlx5

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5/testdata/nic"
)

// An operation posts one work request.
type operation func(rc.Sender) error

func generate(random *rand.Rand, d *device, w rc.Work) operation {
	// Empty and scattered lengths, and the longest, are the edges.
	length := func(limit int) int {
		return []int{0, random.IntN(66), random.IntN(limit + 1), random.IntN(limit + 1), limit}[random.IntN(5)]
	}
	data := func(limit int) []byte {
		b := make([]byte, length(limit))
		for i := range b {
			b[i] = byte(random.Uint32())
		}
		return b
	}
	imm, a, b := random.Uint32(), random.Uint64(), random.Uint64()
	// A scattered result lands only when it is polled, so operations in flight share no local memory.
	offset := int(w.ID) % depth * slotSize
	buffer, word, target := d.local(offset, length(slotSize)), d.local(offset, 8), d.target(8*random.IntN(slotSize))
	switch random.IntN(8) {
	case 0, 1:
		payload := data(rc.MaxInline - 8)
		return func(s rc.Sender) error { return s.SendInline(w, imm, a, payload) }
	case 2:
		return func(s rc.Sender) error { return s.Send(w, imm, buffer) }
	case 3:
		payload := data(rc.MaxInline)
		return func(s rc.Sender) error { return s.WriteInline(w, payload, target) }
	case 4:
		return func(s rc.Sender) error { return s.Write(w, buffer, target) }
	case 5:
		return func(s rc.Sender) error { return s.Read(w, buffer, target) }
	case 6:
		return func(s rc.Sender) error { return s.FetchAdd(w, word, target, a) }
	default:
		if random.IntN(2) == 0 { // likely to match
			a = binary.NativeEndian.Uint64(d.memory[target.Address-d.address(0):])
		}
		return func(s rc.Sender) error { return s.CompareSwap(w, word, target, a, b) }
	}
}

func view(p unsafe.Pointer, length uint32) []byte { return unsafe.Slice((*byte)(p), length) }

func (l *port) sendRing() []byte { return view(unsafe.Pointer(l.qp.ring), l.qp.blocks*blockSize) }
func (l *port) register() []byte { return view(l.qp.register, 2*l.qp.registerSize) }

// sameBlocks compares blocks, which may differ only in the queue pair's number.
func sameBlocks(what string, direct, vendor *port, got, expected []byte) {
	const numberAt = 4
	for start := 0; start < len(expected); start += int(blockSize) {
		a, b := [blockSize]byte(got[start:]), [blockSize]byte(expected[start:])
		for i := range 3 {
			if shift := 16 - 8*i; a[numberAt+i] == byte(direct.QP().Number>>shift) && b[numberAt+i] == byte(vendor.QP().Number>>shift) {
				a[numberAt+i] = b[numberAt+i]
			}
		}
		if a != b {
			equal(direct.t, fmt.Sprintf("%s, at byte %d", what, start), a, b)
		}
	}
}

// A trace is all that the device and the caller see of a batch of operations.
type trace struct {
	Records                [][2]uint32
	Completions            []rc.Completion
	CompletionRecords      [2]uint32
	Request, ReceiveRecord uint32
	Event                  bool
	ReceiveList, Memory    []byte
}

// run returns the trace, and the register's contents after each operation.
func (l *port) run(n nic.NIC, d *device, batch []operation, arm bool) (t trace, registers []byte) {
	for _, post := range batch {
		must(l.t, post(l.Sender))
		t.Records, registers = append(t.Records, *l.qp.records), append(registers, l.register()...)
	}
	if arm {
		must(l.t, l.Arm())
		request := binary.BigEndian.Uint64(view(unsafe.Add(l.cq.page, armRegister), 8))
		t.Request = uint32(request >> 32)
		if uint32(request) != l.cq.number {
			l.t.Fatalf("the request for an event is %#x, on queue %#x", request, l.cq.number)
		}
	}
	n.Step()
	t.Event, t.Completions, t.Memory = l.takeEvent(), l.drain(), bytes.Clone(d.memory)
	for i := range t.Completions { // backwards, to shuffle the list
		if c := t.Completions[len(t.Completions)-1-i]; c.IsReceive {
			must(l.t, l.Receive([]uint16{c.ID}))
		}
	}
	t.CompletionRecords, t.ReceiveRecord = *l.cq.records, *l.srq.record
	t.ReceiveList = bytes.Clone(view(l.srq.ring, (l.srq.tail+1)*l.srq.stride))
	return t, registers
}

// compareWithVendor gives both drivers the same operations on the same memory, until the send ring has taken that many blocks.
func compareWithVendor(t *testing.T, blocks int) {
	n, d := nic.Dial(t), openDevice(t)
	direct, vendor := d.open(driver{}, 2*depth), d.open(rc.Verbs{}, 2*depth)
	n.Pause()
	random := rand.New(rand.NewPCG(1, uint64(blocks)))
	for i := range d.memory {
		d.memory[i] = byte(random.Uint32())
	}
	var id uint16
	for posted := 0; posted < blocks; {
		batch := make([]operation, 1+random.IntN(depth))
		for i := range batch {
			batch[i] = generate(random, d, rc.Work{ID: id, Signal: i == len(batch)-1 || random.IntN(2) == 0})
			id++
		}
		arm, before, counter := random.IntN(2) == 0, bytes.Clone(d.memory), swap32(direct.qp.records[sendRecord])
		got, gotRegisters := direct.run(n, d, batch, arm)
		copy(d.memory, before)
		expected, expectedRegisters := vendor.run(n, d, batch, arm)

		sameBlocks("the send ring", direct, vendor, direct.sendRing(), vendor.sendRing())
		sameBlocks("the register", direct, vendor, gotRegisters, expectedRegisters)
		if bytes.Equal(got.Memory, expected.Memory) && bytes.Equal(got.ReceiveList, expected.ReceiveList) { // cmp is slow on these
			got.Memory, got.ReceiveList, expected.Memory, expected.ReceiveList = nil, nil, nil, nil
		}
		if fmt.Sprint(got) != fmt.Sprint(expected) {
			equal(t, fmt.Sprint("the batch at block ", posted), got, expected)
		}
		equal(t, "the last completion", got.Completions[len(got.Completions)-1], rc.Completion{ID: id - 1})
		equal(t, "an event came", got.Event, arm)
		posted += int(uint16(swap32(direct.qp.records[sendRecord]) - counter))
	}
}

func TestSameBytesAsLibmlx5(t *testing.T) {
	t.Run("PastCounterOverflow", func(t *testing.T) { compareWithVendor(t, 1<<16+2000) })
	t.Run("WideCompletions", func(t *testing.T) {
		t.Setenv("MLX5_CQE_SIZE", "128")
		equal(t, "the entry size", openDevice(t).open(driver{}, 1).cq.size, 128)
		compareWithVendor(t, 3000)
	})
}

func TestReceiveCounterWraps(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	l := d.open(driver{}, 2*depth)
	for sent := uint32(0); sent < 1<<16+depth; sent += depth {
		for i := range uint32(depth) {
			must(t, l.Send(rc.Work{Signal: i == depth-1}, sent+i, rc.Buffer{}))
		}
		n.Step()
		got := l.drain()
		equal(t, "completions", len(got), depth+1)
		for i, c := range got[:depth] {
			if c.Imm != sent+uint32(i) {
				t.Fatalf("message %d came as %+v", sent+uint32(i), c)
			}
			must(t, l.Receive([]uint16{c.ID}))
		}
	}
}

func TestEverySyndromeAsLibmlx5(t *testing.T) {
	t.Setenv("MLX5_DEBUG_FILE", filepath.Join(t.TempDir(), "log")) // libmlx5 prints each
	for syndrome := range uint8(0x24) {
		t.Run(fmt.Sprintf("%#x", syndrome+1), func(t *testing.T) {
			n, d := nic.Dial(t), openDevice(t)
			fail := func(driver rc.Driver) []rc.Completion {
				l := d.open(driver, depth)
				n.Fail(nic.Fault{Opcode: nic.Read, Syndrome: syndrome + 1, Vendor: 0x68, Times: 1})
				must(t, l.WriteInline(rc.Work{ID: 1}, make([]byte, 100), d.target(0)))
				must(t, l.Read(rc.Work{ID: 2}, d.local(0, 8), d.target(0)))
				must(t, l.Write(rc.Work{ID: 3}, d.local(0, 8), d.target(0)))
				n.Run()
				return l.drain()
			}
			got := fail(driver{})
			equal(t, "against libmlx5", got, fail(rc.Verbs{}))
			equal(t, "completions", got, []rc.Completion{{ID: 2, Status: statusOf(syndrome + 1), Vendor: 0x68}, {ID: 3, Status: verbs.StatusFlushed}})
		})
	}
}

func TestDoorbellsOnceRegistersRunOut(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	for {
		domain, err := d.pd.AllocThreadDomain()
		if err != nil {
			break
		}
		closeLater(t, domain)
	}
	l := d.open(driver{}, depth)
	n.Pause()
	must(t, l.SendInline(rc.Work{ID: 9, Signal: true}, 3, 4, []byte("by doorbell")))
	equal(t, "the register after its first word", l.register()[8:], make([]byte, len(l.register())-8))
	n.Run()
	equal(t, "completions", l.drain(), []rc.Completion{{IsReceive: true, Imm: 3, Length: 19}, {ID: 9}})
	equal(t, "the payload", string(d.memory[8:19]), "by doorbell")
}

func TestDataPathAllocatesNothing(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	l := d.open(driver{}, 2*depth)
	payload, into, slots := make([]byte, 100), make([]rc.Completion, 1), make([]uint16, 1)
	n.Run()
	equal(t, "allocations", testing.AllocsPerRun(100, func() {
		must(t, l.SendInline(rc.Work{}, 0, 0, payload))
		must(t, l.FetchAdd(rc.Work{Signal: true}, d.local(0, 8), d.target(0), 1))
		must(t, l.Arm())
		for left := 2; left > 0; {
			polled, err := l.Poll(into)
			must(t, err)
			left -= polled
			if polled > 0 && into[0].IsReceive {
				slots[0] = into[0].ID
				must(t, l.Receive(slots))
			}
		}
	}), 0)
}

// The compiler checks each layout against the vendor's header.
func TestLayouts(t *testing.T) {
	var (
		qp      directQP
		cq      directCQ
		srq     directSRQ
		objects directObjects
		cqe     completionEntry
		wqe     receiveEntry
	)
	source := "#include <infiniband/mlx5dv.h>\n#define AT(type, field) offsetof(struct type, field)\n"
	for expression, value := range map[string]uintptr{
		"sizeof(struct mlx5dv_qp)": unsafe.Sizeof(qp), "AT(mlx5dv_qp, dbrec)": unsafe.Offsetof(qp.records),
		"AT(mlx5dv_qp, sq.buf)": unsafe.Offsetof(qp.ring), "AT(mlx5dv_qp, sq.wqe_cnt)": unsafe.Offsetof(qp.blocks),
		"AT(mlx5dv_qp, bf.reg)": unsafe.Offsetof(qp.register), "AT(mlx5dv_qp, bf.size)": unsafe.Offsetof(qp.registerSize),

		"sizeof(struct mlx5dv_cq)": unsafe.Sizeof(cq), "AT(mlx5dv_cq, buf)": unsafe.Offsetof(cq.ring),
		"AT(mlx5dv_cq, dbrec)": unsafe.Offsetof(cq.records), "AT(mlx5dv_cq, cqe_cnt)": unsafe.Offsetof(cq.count),
		"AT(mlx5dv_cq, cqe_size)": unsafe.Offsetof(cq.size), "AT(mlx5dv_cq, cq_uar)": unsafe.Offsetof(cq.page),
		"AT(mlx5dv_cq, cqn)": unsafe.Offsetof(cq.number),

		"sizeof(struct mlx5dv_srq)": unsafe.Sizeof(srq), "AT(mlx5dv_srq, buf)": unsafe.Offsetof(srq.ring),
		"AT(mlx5dv_srq, dbrec)": unsafe.Offsetof(srq.record), "AT(mlx5dv_srq, stride)": unsafe.Offsetof(srq.stride),
		"AT(mlx5dv_srq, head)": unsafe.Offsetof(srq.head), "AT(mlx5dv_srq, tail)": unsafe.Offsetof(srq.tail),

		"sizeof(struct mlx5dv_obj)": unsafe.Sizeof(objects), "AT(mlx5dv_obj, qp.out)": unsafe.Offsetof(objects.qpOut),
		"AT(mlx5dv_obj, cq.out)": unsafe.Offsetof(objects.cqOut), "AT(mlx5dv_obj, srq.out)": unsafe.Offsetof(objects.srqOut),

		"sizeof(struct mlx5_cqe64)": unsafe.Sizeof(cqe), "AT(mlx5_cqe64, imm_inval_pkey)": unsafe.Offsetof(cqe.imm),
		"AT(mlx5_cqe64, byte_cnt)": unsafe.Offsetof(cqe.length), "AT(mlx5_cqe64, sop_drop_qpn)": unsafe.Offsetof(cqe.qp),
		"AT(mlx5_cqe64, wqe_counter)": unsafe.Offsetof(cqe.last), "AT(mlx5_err_cqe, syndrome)": unsafe.Offsetof(cqe.syndrome),
		"AT(mlx5_err_cqe, vendor_err_synd)": unsafe.Offsetof(cqe.vendor),

		"sizeof(struct mlx5_wqe_srq_next_seg)": unsafe.Offsetof(wqe.buffer), "AT(mlx5_wqe_srq_next_seg, next_wqe_index)": unsafe.Offsetof(wqe.next),

		"MLX5_CQE_RESP_WR_IMM": kindFirstReceive, "MLX5_CQE_RESP_SEND_INV": kindLastReceive, "MLX5_CQE_RESP_ERR": kindReceiveFailed,
	} {
		source += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	compile := exec.Command("cc", "-fsyntax-only", "-xc", "-")
	compile.Stdin = strings.NewReader(source)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
