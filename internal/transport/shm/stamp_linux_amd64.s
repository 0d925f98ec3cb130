//go:build !purego

#include "textflag.h"

// func storeStamp(stamp *atomic.Uint32, value uint32)
TEXT ·storeStamp(SB), NOSPLIT, $0-12
	MOVQ  stamp+0(FP), AX
	MOVL  value+8(FP), CX
	MOVL  CX, (AX)
	XCHGL CX, value+8(FP) // a fence that is quicker than MFENCE
	RET

// func awaitStamp(stamp *atomic.Uint32, value uint32) bool
TEXT ·awaitStamp(SB), NOSPLIT, $0-17
	MOVQ stamp+0(FP), AX
	MOVL value+8(FP), CX
	MOVL $64, DX // a PAUSE takes 20 to 60 ns

poll:
	PREFETCHT0 64(AX)
	CMPL       (AX), CX
	JEQ        found
	PAUSE
	DECL       DX
	JNZ        poll
	MOVB       $0, ret+16(FP)
	RET

found:
	MOVB $1, ret+16(FP)
	RET
