//go:build !purego

#include "textflag.h"

// The assembler lacks this one.
#define PREFETCHW_AX BYTE $0x0f; BYTE $0x0d; BYTE $0x08

// func prefetchW(bytes []byte)
TEXT ·prefetchW(SB), NOSPLIT, $0-24
	MOVQ bytes_base+0(FP), AX
	MOVQ bytes_len+8(FP), CX

line:
	PREFETCHW_AX
	ADDQ $64, AX
	SUBQ $64, CX
	JG   line
	RET

// func extendedFeatures() uint32
TEXT ·extendedFeatures(SB), NOSPLIT, $0-4
	MOVL  $0x80000001, AX
	XORL  CX, CX
	CPUID
	MOVL  CX, ret+0(FP)
	RET
