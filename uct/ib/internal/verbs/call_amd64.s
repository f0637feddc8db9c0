#include "textflag.h"
#include "go_asm.h"

GLOBL ·trampoline(SB), NOPTR|RODATA, $8
DATA ·trampoline(SB)/8, $enter<>(SB)

// enter is a C function of one *frame. Saving BX also aligns the stack.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	MOVQ  DI, BX
	MOVQ  (frame_args+0)(BX), DI
	MOVQ  (frame_args+8)(BX), SI
	MOVQ  (frame_args+16)(BX), DX
	MOVQ  (frame_args+24)(BX), CX
	MOVQ  (frame_args+32)(BX), R8
	MOVQ  (frame_args+40)(BX), R9
	MOVQ  frame_fn(BX), R10
	XORL  AX, AX
	CALL  R10
	MOVQ  AX, frame_result(BX)
	MOVQ  frame_errnoAt(BX), R10
	TESTQ R10, R10
	JZ    done
	CALL  R10
	MOVL  (AX), AX
	MOVQ  AX, frame_errno(BX)

done:
	POPQ BX
	RET
