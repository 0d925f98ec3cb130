//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"

// Registers:
//	R8   the present move         R0  its destination
//	R9   the moves left           R1  its source
//	R10  bytes to the move ahead  R2  its bytes left

// COPY_ENDS copies R2 bytes, from width to twice that, as two stores that may overlap. R4 and R5 are the ends of the
// destination and the source.
#define COPY_ENDS(MOVE, A, B, width) \
	MOVE (R1), A;                    \
	MOVE -width(R5), B;              \
	MOVE A, (R0);                    \
	MOVE B, -width(R4)

// COPY_64 copies 64 bytes of any alignment.
#define COPY_64(src, dst, off)     \
	FLDPQ off(src), (F0, F1);      \
	FLDPQ (off+32)(src), (F2, F3); \
	FSTPQ (F0, F1), off(dst);      \
	FSTPQ (F2, F3), (off+32)(dst)

// These store F0 to F3 at R0.

#define STORE_CACHED      \
	FSTPQ (F0, F1), (R0); \
	FSTPQ (F2, F3), 32(R0)

// The assembler lacks STNP. These are STNP Q0, Q1, [X0] and STNP Q2, Q3, [X0, #32].
#define STORE_STREAMED \
	WORD $0xac000400;  \
	WORD $0xac010c02

// FETCH_AHEAD fetches the start of the source of the move ahead, and the lines at both ends of its destination. A
// prefetch never faults.
#define FETCH_AHEAD          \
	ADD  R10, R8, R3;        \
	MOVD move_src(R3), R5;   \
	MOVD move_dst(R3), R4;   \
	MOVD move_n(R3), R3;     \
	PRFM (R5), PLDL1KEEP;    \
	PRFM 64(R5), PLDL1KEEP;  \
	PRFM 128(R5), PLDL1KEEP; \
	PRFM 192(R5), PLDL1KEEP; \
	PRFM (R4), PSTL1KEEP;    \
	ADD  R3, R4;             \
	SUB  $1, R4;             \
	PRFM (R4), PSTL1KEEP

// MOVES is both kernels. Whole lines of the destination are written with STORE. A part of a line at either end is
// written with the move's first or last 64 bytes, by ordinary stores. Nothing outside a move is read or written.
#define MOVES(STORE)              \
	MOVD    $move__size, R3;      \
	MUL     R3, R10;              \
next:                             \
	FETCH_AHEAD;                  \
	MOVD    move_dst(R8), R0;     \
	MOVD    move_src(R8), R1;     \
	MOVD    move_n(R8), R2;       \
	ADD     R2, R0, R4;           \
	ADD     R2, R1, R5;           \
	CMP     $64, R2;              \
	BLO     under64;              \
	NEG     R0, R3;               \
	ANDS    $63, R3;              \
	BEQ     line;                 \
	COPY_64(R1, R0, 0);           \
	ADD     R3, R0;               \
	ADD     R3, R1;               \
	SUB     R3, R2;               \
	B       lines;                \
line:                             \
	FLDPQ   32(R1), (F2, F3);     \
	FLDPQ.P 64(R1), (F0, F1);     \
	STORE;                        \
	ADD     $64, R0;              \
	SUB     $64, R2;              \
lines:                            \
	CMP     $64, R2;              \
	BHS     line;                 \
	CBZ     R2, moved;            \
	COPY_64(R5, R4, -64);         \
	B       moved;                \
under64:                          \
	TBZ     $5, R2, under32;      \
	FLDPQ   (R1), (F0, F1);       \
	FLDPQ   -32(R5), (F2, F3);    \
	FSTPQ   (F0, F1), (R0);       \
	FSTPQ   (F2, F3), -32(R4);    \
	B       moved;                \
under32:                          \
	TBZ     $4, R2, under16;      \
	COPY_ENDS(FMOVQ, F0, F1, 16); \
	B       moved;                \
under16:                          \
	TBZ     $3, R2, under8;       \
	COPY_ENDS(MOVD, R6, R7, 8);   \
	B       moved;                \
under8:                           \
	TBZ     $2, R2, under4;       \
	COPY_ENDS(MOVWU, R6, R7, 4);  \
	B       moved;                \
under4:                           \
	TBZ     $1, R2, under2;       \
	COPY_ENDS(MOVHU, R6, R7, 2);  \
	B       moved;                \
under2:                           \
	MOVBU   (R1), R6;             \
	MOVBU   R6, (R0);             \
moved:                            \
	ADD     $move__size, R8;      \
	SUB     $1, R9;               \
	CBNZ    R9, next

// The caller is about to report the stores done, so DMB ISHST orders them before any later one.
#define STORE_BARRIER DMB $0xa

// func moveCached(moves *move, count, ahead int)
TEXT ·moveCached(SB), NOSPLIT, $0-24
	MOVD moves+0(FP), R8
	MOVD count+8(FP), R9
	MOVD ahead+16(FP), R10
	MOVES(STORE_CACHED)
	STORE_BARRIER
	RET

// func moveStreamed(moves *move, count, ahead int)
TEXT ·moveStreamed(SB), NOSPLIT, $0-24
	MOVD moves+0(FP), R8
	MOVD count+8(FP), R9
	MOVD ahead+16(FP), R10
	MOVES(STORE_STREAMED)
	STORE_BARRIER
	RET

// WARM fetches a line from each page of R3 bytes at R2, or more often if pages are larger.
#define WARM              \
	ADD  R2, R3;          \
page:                     \
	PRFM (R2), PLDL1KEEP; \
	ORR  $4095, R2;       \
	ADD  $1, R2;          \
	CMP  R3, R2;          \
	BLO  page

// func warmMoves(moves *move, count int, side uintptr)
TEXT ·warmMoves(SB), NOSPLIT, $0-24
	MOVD moves+0(FP), R0
	MOVD count+8(FP), R1
	MOVD side+16(FP), R4

next:
	MOVD (R0)(R4), R2
	MOVD move_n(R0), R3
	WARM
	ADD  $move__size, R0
	SUB  $1, R1
	CBNZ R1, next
	RET

// func warm(pieces [][]byte)
TEXT ·warm(SB), NOSPLIT, $0-24
	MOVD pieces_base+0(FP), R0
	MOVD pieces_len+8(FP), R1
	CBZ  R1, done

piece:
	LDP.P 24(R0), (R2, R3)
	WARM
	SUB   $1, R1
	CBNZ  R1, piece

done:
	RET
