#include "textflag.h"

// Ordinary stores stay in order, so the entry precedes its record. The first
// fence puts the record before the register, and the second flushes that.

// func ringDoorbell(record *uint32, count uint32, register unsafe.Pointer, word uint64)
TEXT ·ringDoorbell(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), AX
	MOVL count+8(FP), BX
	MOVQ register+16(FP), DI
	MOVQ word+24(FP), CX
	MOVL BX, (AX)
	SFENCE
	MOVQ CX, (DI)
	SFENCE
	RET

// func ringBlueFlame(record *uint32, count uint32, register unsafe.Pointer, ring *block, index, mask, blocks uint32)
TEXT ·ringBlueFlame(SB), NOSPLIT, $0-44
	MOVQ record+0(FP), AX
	MOVL count+8(FP), BX
	MOVQ register+16(FP), DI
	MOVQ ring+24(FP), SI
	MOVL index+32(FP), DX
	MOVL mask+36(FP), R8
	MOVL blocks+40(FP), CX
	MOVL BX, (AX)
	SFENCE

block:
	ANDL R8, DX
	MOVQ DX, AX
	SHLQ $6, AX
	MOVO (SI)(AX*1), X0
	MOVO 16(SI)(AX*1), X1
	MOVO 32(SI)(AX*1), X2
	MOVO 48(SI)(AX*1), X3
	MOVO X0, (DI)
	MOVO X1, 16(DI)
	MOVO X2, 32(DI)
	MOVO X3, 48(DI)
	ADDQ $64, DI
	INCL DX
	DECL CX
	JNZ  block
	SFENCE
	RET
