package trace

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

type code = asm.Instructions

// The programs' stack, below the frame pointer.
const (
	scratchOffset = -8
	keyOffset     = -16
	valueOffset   = -128
)

// Helper calls preserve these registers.
const (
	regContext = asm.R6 // the tracepoint's arguments
	regSubject = asm.R7 // the socket or task that the event is about
	regSaved   = asm.R8
	regRecord  = asm.R9
)

// A generator generates the programs for one process on this kernel. They
// aggregate in maps, so no event is queued or lost.
type generator struct {
	kernel
	process *process
	maps
}

// maps are where the programs count.
type maps struct {
	sockets *ebpf.Map // a socketRecord for each of the process's, by inode
	waiting *ebpf.Map // the start time of each runnable thread's wait, by task address
	waits   *ebpf.Map // one waitRecord for each CPU
}

// buildProgram puts the parts between a common start and the label "done".
func buildProgram(parts ...code) code {
	return slices.Concat(code{asm.Mov.Reg(regContext, asm.R1)}, slices.Concat(parts...),
		code{asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()})
}

func withLabel(name string, c code) code {
	c[0] = c[0].WithSymbol(name)
	return c
}

func loadArgument(into asm.Register, index int16) code {
	return code{asm.LoadMem(into, regContext, 8*index, asm.DWord)}
}

func loadAddress(into, base asm.Register, offset int32) code {
	return code{asm.Mov.Reg(into, base), asm.Add.Imm(into, offset)}
}

// copyIn copies the kernel's memory. A bad address, as behind a null pointer, gives zeros.
func copyIn(to asm.Register, toOffset int32, from asm.Register, fromOffset, size int32) code {
	return slices.Concat(loadAddress(asm.R3, from, fromOffset), loadAddress(asm.R1, to, toOffset),
		code{asm.Mov.Imm(asm.R2, size), asm.FnProbeReadKernel.Call()})
}

// readField loads a field into R0. Both processors are little-endian, so size may be less than the field's.
func readField(from asm.Register, offset int32, size asm.Size) code {
	return append(copyIn(asm.RFP, scratchOffset, from, offset, int32(size.Sizeof())), asm.LoadMem(asm.R0, asm.RFP, scratchOffset, size))
}

func setKey(from asm.Register) code { return code{asm.StoreMem(asm.RFP, keyOffset, from, asm.DWord)} }

// callWithKey calls a helper with a map and the key.
func callWithKey(helper asm.BuiltinFunc, m *ebpf.Map) code {
	return slices.Concat(code{asm.LoadMapPtr(asm.R1, m.FD())}, loadAddress(asm.R2, asm.RFP, keyOffset), code{helper.Call()})
}

// lookUp points regRecord at the key's value, or ends the program.
func lookUp(m *ebpf.Map) code {
	return append(callWithKey(asm.FnMapLookupElem, m), asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(regRecord, asm.R0))
}

// store puts the value on the stack under the key.
func store(m *ebpf.Map, flags ebpf.MapUpdateFlags) code {
	return slices.Concat(loadAddress(asm.R3, asm.RFP, valueOffset), code{asm.Mov.Imm(asm.R4, int32(flags))}, callWithKey(asm.FnMapUpdateElem, m))
}

func add(field uintptr, amount asm.Register) code {
	instruction := asm.StoreXAdd(regRecord, amount, asm.DWord)
	instruction.Offset = int16(field)
	return code{instruction}
}

func increment(field uintptr) code {
	return append(code{asm.Mov.Imm(asm.R1, 1)}, add(field, asm.R1)...)
}

// updateMax stores the maximum of field and value, and must be last in its program.
func updateMax(field uintptr, value asm.Register) code {
	return code{
		asm.LoadMem(asm.R1, regRecord, int16(field), asm.DWord),
		asm.JLE.Reg(value, asm.R1, "done"),
		asm.StoreMem(regRecord, int16(field), value, asm.DWord),
	}
}

// jumpUnlessTraced jumps to label unless task is a thread of the process, by its pid in its innermost namespace.
func (g *generator) jumpUnlessTraced(task asm.Register, label string) code {
	numbers := g.getFieldOffset("pid", "numbers")
	return slices.Concat(
		readField(task, g.getFieldOffset("task_struct", "group_leader"), asm.DWord),
		readField(asm.R0, g.getFieldOffset("task_struct", "thread_pid"), asm.DWord),
		code{asm.Mov.Reg(regSaved, asm.R0)},
		readField(regSaved, g.getFieldOffset("pid", "level"), asm.Word),
		code{asm.Mul.Imm(asm.R0, int32(g.findStruct("upid").Size)), asm.Add.Reg(regSaved, asm.R0)},
		readField(regSaved, numbers+g.getFieldOffset("upid", "nr"), asm.Word),
		code{asm.JNE.Imm32(asm.R0, g.process.innerPID, label)},
		readField(regSaved, numbers+g.getFieldOffset("upid", "ns"), asm.DWord),
		readField(asm.R0, g.getFieldOffset("pid_namespace", "ns")+g.getFieldOffset("ns_common", "inum"), asm.Word),
		code{asm.JNE.Imm32(asm.R0, int32(g.process.namespace), label)})
}
