//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// PASS adds the four products of the 32 bytes in Y4 to a pass's four partial sums.
#define PASS(pass, sums) \
	VPADDD   (pass*const_blockSize)(DX)(AX*1), Y4, Y5 \
	VPSHUFD  $0xf5, Y5, Y6                            \
	VPMULUDQ Y5, Y6, Y5                               \
	VPADDQ   Y5, sums, sums

// func nh(sums, data *byte, blocks int, key *[passes][blockSize]byte)
TEXT ·nh(SB), NOSPLIT, $0-32
	MOVQ sums+0(FP), DI
	MOVQ data+8(FP), SI
	MOVQ blocks+16(FP), CX
	MOVQ key+24(FP), DX

block:
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3
	XORQ  AX, AX

words:
	PREFETCHT0 2048(SI)(AX*1)
	VMOVDQU    (SI)(AX*1), Y4
	PASS(0, Y0)
	PASS(1, Y1)
	PASS(2, Y2)
	PASS(3, Y3)
	ADDQ       $32, AX
	CMPQ       AX, $const_blockSize
	JB         words

	// Add up each pass's partial sums, into one lane of Y0 each.
	VPUNPCKLQDQ Y1, Y0, Y4
	VPUNPCKHQDQ Y1, Y0, Y5
	VPADDQ      Y4, Y5, Y0
	VPUNPCKLQDQ Y3, Y2, Y4
	VPUNPCKHQDQ Y3, Y2, Y5
	VPADDQ      Y4, Y5, Y2
	VPERM2I128  $0x20, Y2, Y0, Y4
	VPERM2I128  $0x31, Y2, Y0, Y5
	VPADDQ      Y4, Y5, Y0
	VMOVDQU     Y0, (DI)

	ADDQ $const_sumsSize, DI
	ADDQ $const_blockSize, SI
	DECQ CX
	JNZ  block
	VZEROUPPER
	RET
