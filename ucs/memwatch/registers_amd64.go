package memwatch

// argOffsets are where struct pt_regs has a system call's arguments: di, si, dx, r10 and r8.
var argOffsets = [callArgs]int16{112, 104, 96, 56, 72}
