package trace

import (
	"slices"
	"structs"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

const longWait = time.Millisecond

// A waitRecord sums up the waits that ended on one CPU. Times are in nanoseconds.
type waitRecord struct {
	_                           structs.HostLayout
	Count, Long, Total, Longest uint64
}

// cpuHooks measure a thread's run-queue delay, from its wake-up or preemption until it runs.
// sched_switch is attached first, so that every recorded start has a recorded end.
func (g *generator) cpuHooks() []hook {
	return []hook{
		{"sched_switch", buildProgram(g.onSwitchOut(), withLabel("next", g.onSwitchIn()))},
		{"sched_wakeup", g.onWakeup()},
		{"sched_wakeup_new", g.onWakeup()},
	}
}

func (g *generator) beginWait(flags ebpf.MapUpdateFlags) code {
	return slices.Concat(code{asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.RFP, valueOffset, asm.R0, asm.DWord)}, store(g.waiting, flags))
}

// onWakeup ignores a thread that is still on its CPU, or is already waiting.
func (g *generator) onWakeup() code {
	return buildProgram(
		loadArgument(regSubject, 0), g.jumpUnlessTraced(regSubject, "done"),
		readField(regSubject, g.getFieldOffset("task_struct", "on_cpu"), asm.Byte), code{asm.JNE.Imm(asm.R0, 0, "done")},
		setKey(regSubject), g.beginWait(ebpf.UpdateNoExist))
}

// onSwitchOut has the arguments of sched_switch: whether this is a preemption, the task that leaves, and the next.
func (g *generator) onSwitchOut() code {
	const running = 0
	return slices.Concat(
		loadArgument(regSubject, 1), g.jumpUnlessTraced(regSubject, "next"), setKey(regSubject),
		loadArgument(asm.R0, 0), code{asm.JNE.Imm(asm.R0, 0, "runnable")},
		readField(regSubject, g.getFieldOffset("task_struct", "__state", "state"), asm.Word), code{asm.JNE.Imm(asm.R0, running, "next")},
		withLabel("runnable", g.beginWait(ebpf.UpdateAny)))
}

func (g *generator) onSwitchIn() code {
	var r waitRecord
	const regWait = regSaved
	return slices.Concat(
		loadArgument(asm.R0, 2), setKey(asm.R0), lookUp(g.waiting),
		code{asm.FnKtimeGetNs.Call(), asm.Mov.Reg(regWait, asm.R0), asm.LoadMem(asm.R1, regRecord, 0, asm.DWord), asm.Sub.Reg(regWait, asm.R1)},
		callWithKey(asm.FnMapDeleteElem, g.waiting),
		code{asm.Mov.Imm(asm.R0, 0)}, setKey(asm.R0), lookUp(g.waits),
		code{asm.JLT.Imm(regWait, int32(longWait), "sum")}, increment(unsafe.Offsetof(r.Long)),
		withLabel("sum", increment(unsafe.Offsetof(r.Count))),
		add(unsafe.Offsetof(r.Total), regWait), updateMax(unsafe.Offsetof(r.Longest), regWait))
}
