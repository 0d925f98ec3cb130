//go:build !purego

#include "textflag.h"

// func storeStamp(stamp *atomic.Uint32, value uint32)
TEXT ·storeStamp(SB), NOSPLIT, $0-12
	MOVQ  stamp+0(FP), AX
	MOVL  value+8(FP), CX
	MOVL  CX, (AX)
	XCHGL CX, value+8(FP) // a fence that is quicker than MFENCE
	RET

// func awaitStamp(stamp *atomic.Uint32, value uint32, polls int) bool
TEXT ·awaitStamp(SB), NOSPLIT, $0-25
	MOVQ stamp+0(FP), AX
	MOVL value+8(FP), CX
	MOVQ polls+16(FP), DX

poll:
	PREFETCHT0 64(AX)
	CMPL       (AX), CX
	JEQ        found
	PAUSE
	DECQ       DX
	JG         poll
	MOVB       $0, ret+24(FP)
	RET

found:
	MOVB $1, ret+24(FP)
	RET

// func storeCount(count *atomic.Uint32, value uint32)
TEXT ·storeCount(SB), NOSPLIT, $0-12
	MOVQ count+0(FP), AX
	MOVL value+8(FP), CX
	MOVL CX, (AX)
	RET

// func pause()
TEXT ·pause(SB), NOSPLIT, $0-0
	PAUSE
	RET
