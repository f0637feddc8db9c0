#include "textflag.h"

// func getGoroutineID() uint64
TEXT ·getGoroutineID(SB), NOSPLIT, $0-8
	MOVD g, R0
	MOVD R0, ret+0(FP)
	RET
