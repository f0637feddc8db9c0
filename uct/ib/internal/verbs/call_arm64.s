#include "textflag.h"
#include "go_asm.h"

GLOBL ·trampoline(SB), NOPTR|RODATA, $8
DATA ·trampoline(SB)/8, $enter<>(SB)

// enter is a C function of one *frame.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0
	SUB   $16, RSP
	STP   (R19, R30), (RSP)
	MOVD  R0, R19
	LDP   (frame_args+0)(R19), (R0, R1)
	LDP   (frame_args+16)(R19), (R2, R3)
	LDP   (frame_args+32)(R19), (R4, R5)
	MOVD  frame_fn(R19), R9
	CALL  (R9)
	MOVD  R0, frame_result(R19)
	MOVD  frame_errnoAt(R19), R9
	CBZ   R9, done
	CALL  (R9)
	MOVWU (R0), R0
	MOVD  R0, frame_errno(R19)

done:
	LDP (RSP), (R19, R30)
	ADD $16, RSP
	RET
