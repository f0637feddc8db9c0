#include "textflag.h"

// func repMovsb(dst, src *byte, n int)
TEXT ·repMovsb(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP; MOVSB
	RET

// func PrefetchForWrite(lines *[PrefetchSize]byte)
TEXT ·PrefetchForWrite(SB), NOSPLIT, $0-8
	MOVQ lines+0(FP), AX
	// The assembler lacks PREFETCHW, which every amd64 processor at least ignores.
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08             // PREFETCHW (AX)
	BYTE $0x0f; BYTE $0x0d; BYTE $0x48; BYTE $0x40 // PREFETCHW 64(AX)
	ADDQ $128, AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	BYTE $0x0f; BYTE $0x0d; BYTE $0x48; BYTE $0x40
	RET

// func copyLinesNonTemporal(dst, src *byte, n int)
TEXT ·copyLinesNonTemporal(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JNZ      line

	// Later stores, such as the one that notifies a peer, could otherwise become visible first.
	SFENCE
	VZEROUPPER
	RET
