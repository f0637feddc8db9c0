package memwatch

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// An identity names this process whatever pid namespace it is in.
type identity struct {
	device, inode uint64 // of the namespace, the device as the kernel encodes it
	pid           int32
}

// The programs' stack, below the frame pointer.
const (
	threadOffset    = -8   // the key into the map of threads
	pidsOffset      = -16  // struct bpf_pidns_info: the thread's id, then the process's
	registersOffset = -144 // the start of struct pt_regs
)

const (
	headOffset       = int16(unsafe.Offsetof(ring{}.head))
	inProgressOffset = int16(unsafe.Offsetof(ring{}.inProgress))
	slotsOffset      = int32(unsafe.Offsetof(ring{}.slots))
	slotSize         = int32(unsafe.Sizeof(slot{}))
	stateOffset      = int16(unsafe.Offsetof(slot{}.state))
	numberOffset     = int16(unsafe.Offsetof(slot{}.number))
	argsOffset       = int16(unsafe.Offsetof(slot{}.args))
)

// Helper calls preserve these registers.
const (
	regContext = asm.R6
	regNumber  = asm.R7
	regRing    = asm.R8
	regIndex   = asm.R9
)

// onEnter returns the program for sys_enter, whose arguments are the registers
// and the call's number. Every system call on the machine runs it, so the
// cheapest test comes first.
func onEnter(self identity, ringFD, threadsFD int) asm.Instructions {
	return slices.Concat(ifWatchedCall(), ifProcess(self), loadArguments(), markInProgress(ringFD, threadsFD), appendReport(), returnZero())
}

// onExit returns the program for sys_exit. It goes by the map of threads, since
// a call can return that was never entered: one that seccomp denied, for one.
func onExit(ringFD, threadsFD int) asm.Instructions {
	return slices.Concat(
		asm.Instructions{
			asm.LoadMapValue(regRing, ringFD, 0),
			asm.LoadMem(asm.R1, regRing, inProgressOffset, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "done"),
		},
		threadKey(threadsFD),
		asm.Instructions{
			asm.FnMapDeleteElem.Call(),
			asm.JNE.Imm32(asm.R0, 0, "done"),
			asm.Mov.Imm(asm.R1, -1),
			atomicInstruction(asm.FetchAdd, regRing, inProgressOffset, asm.R1),
		},
		returnZero())
}

func ifWatchedCall() asm.Instructions {
	code := asm.Instructions{
		asm.Mov.Reg(regContext, asm.R1),
		asm.LoadMem(regNumber, regContext, 8, asm.DWord),
		asm.Mov.Reg32(regNumber, regNumber),
	}
	for _, number := range watchedCalls {
		code = append(code, asm.JEq.Imm(regNumber, number, "watched"))
	}
	return append(code, asm.Ja.Label("done"))
}

// ifProcess leaves out forked children too, which have another pid.
func ifProcess(self identity) asm.Instructions {
	return asm.Instructions{
		asm.LoadImm(asm.R1, int64(self.device), asm.DWord).WithSymbol("watched"),
		asm.LoadImm(asm.R2, int64(self.inode), asm.DWord),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, pidsOffset),
		asm.Mov.Imm(asm.R4, 8),
		asm.FnGetNsCurrentPidTgid.Call(), // zeroes both ids in another namespace
		asm.LoadMem(asm.R1, asm.RFP, pidsOffset+4, asm.Word),
		asm.JNE.Imm(asm.R1, self.pid, "done"),
	}
}

// loadArguments also leaves out an mmap that can replace nothing.
func loadArguments() asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R1, asm.RFP),
		asm.Add.Imm(asm.R1, registersOffset),
		asm.Mov.Imm(asm.R2, int32(slices.Max(argOffsets[:]))+8),
		asm.LoadMem(asm.R3, regContext, 0, asm.DWord),
		asm.FnProbeReadKernel.Call(),
		asm.JNE.Imm(regNumber, unix.SYS_MMAP, "mark"),
		asm.LoadMem(asm.R1, asm.RFP, registersOffset+argOffsets[3], asm.DWord),
		asm.And.Imm(asm.R1, unix.MAP_FIXED),
		asm.JEq.Imm(asm.R1, 0, "done"),
	}
}

// markInProgress counts the call even if the map has no room for its thread. The
// count then never returns to zero and nothing more is covered, which is safe.
func markInProgress(ringFD, threadsFD int) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.LoadMapValue(regRing, ringFD, 0).WithSymbol("mark")},
		threadKey(threadsFD),
		asm.Instructions{
			asm.Mov.Reg(asm.R3, asm.R2), // any value will do
			asm.Mov.Imm(asm.R4, unix.BPF_NOEXIST),
			asm.FnMapUpdateElem.Call(),
			asm.JEq.Imm32(asm.R0, -int32(unix.EEXIST), "append"),
			asm.Mov.Imm(asm.R1, 1),
			atomicInstruction(asm.FetchAdd, regRing, inProgressOffset, asm.R1),
		})
}

func appendReport() asm.Instructions {
	const regSlot = asm.R2
	code := asm.Instructions{
		asm.Mov.Imm(regIndex, 1).WithSymbol("append"),
		atomicInstruction(asm.FetchAdd, regRing, headOffset, regIndex),
		asm.Mov.Reg(asm.R1, regIndex),
		asm.And.Imm(asm.R1, ringSlots-1),
		asm.Mul.Imm(asm.R1, slotSize),
		asm.Mov.Reg(regSlot, regRing),
		asm.Add.Imm(regSlot, slotsOffset),
		asm.Add.Reg(regSlot, asm.R1),

		asm.Mov.Imm(asm.R1, 1),
		atomicInstruction(asm.Xchg, regSlot, stateOffset, asm.R1),
		asm.JSet.Imm(asm.R1, 1, "done"),
		asm.StoreMem(regSlot, numberOffset, regNumber, asm.DWord),
	}
	for i, offset := range argOffsets {
		code = append(code,
			asm.LoadMem(asm.R1, asm.RFP, registersOffset+offset, asm.DWord),
			asm.StoreMem(regSlot, argsOffset+int16(i)*8, asm.R1, asm.DWord))
	}
	return append(code,
		asm.Add.Imm(regIndex, 1),
		asm.LSh.Imm(regIndex, 1),
		atomicInstruction(asm.Xchg, regSlot, stateOffset, regIndex))
}

// threadKey sets up the first two arguments of a call on the map of threads.
func threadKey(threadsFD int) asm.Instructions {
	return asm.Instructions{
		asm.FnGetCurrentPidTgid.Call(),
		asm.StoreMem(asm.RFP, threadOffset, asm.R0, asm.DWord),
		asm.LoadMapPtr(asm.R1, threadsFD),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, threadOffset),
	}
}

// atomicInstruction takes an operation that fetches into value: only those are barriers on arm64.
func atomicInstruction(op asm.AtomicOp, base asm.Register, offset int16, value asm.Register) asm.Instruction {
	instruction := op.Mem(base, value, asm.DWord, offset)
	instruction.Constant = int64(op >> 8) // left at zero, asm v0.22 encodes every operation as a plain add
	return instruction
}

func returnZero() asm.Instructions {
	return asm.Instructions{asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()}
}
