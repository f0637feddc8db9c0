package memwatch

// argOffsets are where struct pt_regs has a system call's arguments: x0 to x4.
var argOffsets = [callArgs]int16{0, 8, 16, 24, 32}
