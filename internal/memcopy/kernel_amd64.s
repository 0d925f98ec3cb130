//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"

// Registers:
//	R8  the present move      DI  its destination    BX, CX  bytes left to copy
//	R9  the moves left        SI  its source         DX      the source of the move ahead
//	R10 the distance to the move ahead, in bytes

// COPY_ENDS copies CX bytes, from width to twice that, as two stores that may overlap.
#define COPY_ENDS(MOVE, A, B, width) \
	MOVE (SI), A;             \
	MOVE -width(SI)(CX*1), B; \
	MOVE A, (DI);             \
	MOVE B, -width(DI)(CX*1)

// MOVES is both kernels. Whole lines of the destination are written with STORE, and the parts of
// lines at either end with ordinary stores. Nothing outside a move is read or written.
#define MOVES(STORE) \
	IMULQ $move__size, R10;          \
next:                                \
	MOVQ  move_dst(R8), DI;          \
	MOVQ  move_src(R8), SI;          \
	MOVQ  move_n(R8), BX;            \
	MOVQ  move_src(R8)(R10*1), DX;   \
	PREFETCHT0 (DX);                 \
	PREFETCHT0 64(DX);               \
	PREFETCHT0 128(DX);              \
	PREFETCHT0 192(DX);              \
	MOVQ  DI, CX;                    \
	NEGQ  CX;                        \
	ANDQ  $63, CX;                   \
	JZ    aligned;                   \
	CMPQ  CX, BX;                    \
	CMOVQHI BX, CX;                  \
	SUBQ  CX, BX;                    \
	CALL  copyPart<>(SB);            \
	ADDQ  CX, SI;                    \
	ADDQ  CX, DI;                    \
aligned:                             \
	MOVQ  BX, CX;                    \
	CMPQ  CX, $64;                   \
	JB    tail;                      \
line:                                \
	VMOVDQU (SI), Y0;                \
	VMOVDQU 32(SI), Y1;              \
	STORE Y0, (DI);                  \
	STORE Y1, 32(DI);                \
	ADDQ  $64, SI;                   \
	ADDQ  $64, DI;                   \
	SUBQ  $64, CX;                   \
	CMPQ  CX, $64;                   \
	JAE   line;                      \
tail:                                \
	TESTQ CX, CX;                    \
	JZ    moved;                     \
	CALL  copyPart<>(SB);            \
moved:                               \
	ADDQ  $move__size, R8;           \
	DECQ  R9;                        \
	JNZ   next;                      \
	VZEROUPPER

// func moveCached(moves *move, count, ahead int)
TEXT ·moveCached(SB), NOSPLIT, $0-24
	MOVQ moves+0(FP), R8
	MOVQ count+8(FP), R9
	MOVQ ahead+16(FP), R10
	MOVES(VMOVDQA)
	RET

// func moveStreamed(moves *move, count, ahead int)
TEXT ·moveStreamed(SB), NOSPLIT, $0-24
	MOVQ moves+0(FP), R8
	MOVQ count+8(FP), R9
	MOVQ ahead+16(FP), R10
	MOVES(VMOVNTDQ)

	// Non-temporal stores are weakly ordered, and the caller is about to report them done.
	SFENCE
	RET

// copyPart copies CX bytes, from 1 to 63, from SI to DI. It clobbers AX, R11, Y0 and Y1.
TEXT copyPart<>(SB), NOSPLIT, $0
	CMPQ CX, $32
	JB   under32
	COPY_ENDS(VMOVDQU, Y0, Y1, 32)
	RET

under32:
	CMPQ CX, $16
	JB   under16
	COPY_ENDS(VMOVDQU, X0, X1, 16)
	RET

under16:
	CMPQ CX, $8
	JB   under8
	COPY_ENDS(MOVQ, AX, R11, 8)
	RET

under8:
	CMPQ CX, $4
	JB   under4
	COPY_ENDS(MOVL, AX, R11, 4)
	RET

under4:
	CMPQ CX, $2
	JB   under2
	COPY_ENDS(MOVW, AX, R11, 2)
	RET

under2:
	MOVB (SI), AX
	MOVB AX, (DI)
	RET
