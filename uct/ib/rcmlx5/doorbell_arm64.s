#include "textflag.h"

// The device is in the outer shareable domain, which sync/atomic does not cover.
#define OSHLD $1
#define OSHST $2
#define OSH $3
#define ST $14

// func ringDoorbell(record *uint32, count uint32, register unsafe.Pointer, word uint64)
TEXT ·ringDoorbell(SB), NOSPLIT, $0-32
	MOVD  record+0(FP), R0
	MOVWU count+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  word+24(FP), R3
	DMB   OSHST
	MOVW  R1, (R0)
	DSB   ST
	MOVD  R3, (R2)
	DSB   ST
	RET

// func ringBlueFlame(record *uint32, count uint32, register unsafe.Pointer, ring *block, index, mask, blocks uint32)
TEXT ·ringBlueFlame(SB), NOSPLIT, $0-44
	MOVD  record+0(FP), R0
	MOVWU count+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  ring+24(FP), R3
	MOVWU index+32(FP), R4
	MOVWU mask+36(FP), R5
	MOVWU blocks+40(FP), R6
	DMB   OSHST
	MOVW  R1, (R0)
	DSB   ST

block:
	AND    R5, R4
	ADD    R4<<6, R3, R7
	VLD1   (R7), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST1.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R2)
	ADD    $1, R4
	SUB    $1, R6
	CBNZ   R6, block
	DSB    ST
	RET

// func acquire()
TEXT ·acquire(SB), NOSPLIT, $0
	DMB OSHLD
	RET

// func publish(record *uint32, count uint32)
TEXT ·publish(SB), NOSPLIT, $0-12
	MOVD  record+0(FP), R0
	MOVWU count+8(FP), R1
	DMB   OSH
	MOVW  R1, (R0)
	RET
