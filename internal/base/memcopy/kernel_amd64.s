//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"

// Registers:
//	R8   the present move         DI  its destination
//	R9   the moves left           SI  its source
//	R10  bytes to the move ahead  BX  its bytes left

// COPY_ENDS copies CX bytes, from width to twice that, as two stores that may overlap.
#define COPY_ENDS(MOVE, A, B, width) \
	MOVE (SI), A;                    \
	MOVE -width(SI)(CX*1), B;        \
	MOVE A, (DI);                    \
	MOVE B, -width(DI)(CX*1)

#define COPY_LINE(STORE, src, dst, off) \
	VMOVDQU off(src), Y0;               \
	VMOVDQU (off+32)(src), Y1;          \
	STORE   Y0, off(dst);               \
	STORE   Y1, (off+32)(dst)

#define COPY_256(STORE, src, dst)    \
	COPY_LINE(STORE, src, dst, 0);   \
	COPY_LINE(STORE, src, dst, 64);  \
	COPY_LINE(STORE, src, dst, 128); \
	COPY_LINE(STORE, src, dst, 192); \
	ADDQ $256, src;                  \
	ADDQ $256, dst

// SKEWED_256 loads all before it stores any. If the destination is a little further into its page than the
// source, a load matches the last store in its low 12 bits, and the core makes it wait for that store.
// It is slower than COPY_256 on some cores where the source starts a line too.
#define SKEWED_256(STORE, src, dst) \
	VMOVDQU (src), Y0;              \
	VMOVDQU 32(src), Y1;            \
	VMOVDQU 64(src), Y2;            \
	VMOVDQU 96(src), Y3;            \
	VMOVDQU 128(src), Y4;           \
	VMOVDQU 160(src), Y5;           \
	VMOVDQU 192(src), Y6;           \
	VMOVDQU 224(src), Y7;           \
	STORE   Y0, (dst);              \
	STORE   Y1, 32(dst);            \
	STORE   Y2, 64(dst);            \
	STORE   Y3, 96(dst);            \
	STORE   Y4, 128(dst);           \
	STORE   Y5, 160(dst);           \
	STORE   Y6, 192(dst);           \
	STORE   Y7, 224(dst);           \
	ADDQ    $256, src;              \
	ADDQ    $256, dst

// Most of a long move is copied as parts side by side. The hardware prefetches each by itself, which
// keeps more reads of memory in flight than one stream can. Streamed stores slow down beyond two.

#define STREAM_HALVES(COPY, loop) \
	MOVQ BX, CX;                  \
	SHRQ $1, CX;                  \
	ANDQ $-256, CX;               \
	LEAQ (SI)(CX*1), AX;          \
	LEAQ (DI)(CX*1), DX;          \
	ANDQ $511, BX;                \
loop:                             \
	COPY(VMOVNTDQ, SI, DI);       \
	COPY(VMOVNTDQ, AX, DX);       \
	SUBQ $256, CX;                \
	JNZ  loop;                    \
	MOVQ AX, SI;                  \
	MOVQ DX, DI

#define CACHE_QUARTERS(COPY, loop) \
	MOVQ BX, CX;                   \
	SHRQ $2, CX;                   \
	ANDQ $-256, CX;                \
	MOVQ CX, R11;                  \
	LEAQ (SI)(CX*2), AX;           \
	LEAQ (DI)(CX*2), DX;           \
	ANDQ $1023, BX;                \
loop:                              \
	LEAQ (SI)(R11*1), R12;         \
	LEAQ (DI)(R11*1), R13;         \
	COPY(VMOVDQA, SI, DI);         \
	COPY(VMOVDQA, R12, R13);       \
	LEAQ (AX)(R11*1), R12;         \
	LEAQ (DX)(R11*1), R13;         \
	COPY(VMOVDQA, AX, DX);         \
	COPY(VMOVDQA, R12, R13);       \
	SUBQ $256, CX;                 \
	JNZ  loop;                     \
	MOVQ R12, SI;                  \
	MOVQ R13, DI

// FETCH_PART fetches the line that holds an address, unless the address starts it.
#define FETCH_PART(address, whole) \
	TESTQ $63, address;            \
	JZ    whole;                   \
	PREFETCHT0 (address);          \
whole:

// FETCH_ENDS fetches the lines that the move ahead, whose source is DX, uses only a part of. An ordinary
// store would wait for one, and the last of the source may be past where the hardware's prefetcher stops.
#define FETCH_ENDS                \
	MOVQ move_dst(R8)(R10*1), AX; \
	MOVQ move_n(R8)(R10*1), CX;   \
	ADDQ CX, DX;                  \
	ADDQ AX, CX;                  \
	FETCH_PART(DX, sourceWhole);  \
	FETCH_PART(AX, headWhole);    \
	FETCH_PART(CX, tailWhole)

// MOVES is both kernels. Whole lines of the destination are written with STORE, and the parts of
// lines at either end with ordinary stores. Nothing outside a move is read or written.
#define MOVES(STORE, LONG)         \
	IMULQ $move__size, R10;        \
next:                              \
	MOVQ  move_dst(R8), DI;        \
	MOVQ  move_src(R8), SI;        \
	MOVQ  move_n(R8), BX;          \
	MOVQ  move_src(R8)(R10*1), DX; \
	PREFETCHT0 (DX);               \
	PREFETCHT0 64(DX);             \
	PREFETCHT0 128(DX);            \
	PREFETCHT0 192(DX);            \
	FETCH_ENDS;                    \
	MOVQ  DI, CX;                  \
	NEGQ  CX;                      \
	ANDQ  $63, CX;                 \
	JZ    aligned;                 \
	CMPQ  CX, BX;                  \
	CMOVQHI BX, CX;                \
	CALL  copyPart<>(SB);          \
	ADDQ  CX, SI;                  \
	ADDQ  CX, DI;                  \
	SUBQ  CX, BX;                  \
aligned:                           \
	TESTQ $63, SI;                 \
	JNZ   skewed;                  \
	CMPQ  BX, $const_longMove;     \
	JB    lines;                   \
	LONG(COPY_256, parts);         \
	JMP   lines;                   \
skewed:                            \
	CMPQ  BX, $const_longMove;     \
	JB    short;                   \
	LONG(SKEWED_256, skewedParts); \
short:                             \
	CMPQ  BX, $256;                \
	JB    lines;                   \
fourLines:                         \
	SKEWED_256(STORE, SI, DI);     \
	SUBQ  $256, BX;                \
	CMPQ  BX, $256;                \
	JAE   fourLines;               \
lines:                             \
	CMPQ  BX, $64;                 \
	JB    tail;                    \
line:                              \
	COPY_LINE(STORE, SI, DI, 0);   \
	ADDQ  $64, SI;                 \
	ADDQ  $64, DI;                 \
	SUBQ  $64, BX;                 \
	CMPQ  BX, $64;                 \
	JAE   line;                    \
tail:                              \
	MOVQ  BX, CX;                  \
	TESTQ CX, CX;                  \
	JZ    moved;                   \
	CALL  copyPart<>(SB);          \
moved:                             \
	ADDQ  $move__size, R8;         \
	DECQ  R9;                      \
	JNZ   next;                    \
	VZEROUPPER

// func moveCached(moves *move, count, ahead int)
TEXT ·moveCached(SB), NOSPLIT, $0-24
	MOVQ moves+0(FP), R8
	MOVQ count+8(FP), R9
	MOVQ ahead+16(FP), R10
	MOVES(VMOVDQA, CACHE_QUARTERS)
	RET

// func moveStreamed(moves *move, count, ahead int)
TEXT ·moveStreamed(SB), NOSPLIT, $0-24
	MOVQ moves+0(FP), R8
	MOVQ count+8(FP), R9
	MOVQ ahead+16(FP), R10
	MOVES(VMOVNTDQ, STREAM_HALVES)

	// Non-temporal stores are weakly ordered, and the caller is about to report them done.
	SFENCE
	RET

#define LOAD_LINE(src, A, B)  \
	VMOVDQU (src)(CX*1), A;   \
	VMOVDQU 32(src)(CX*1), B

#define STORE_LINE(dst, A, B) \
	VMOVDQA A, (dst)(CX*1);   \
	VMOVDQA B, 32(dst)(CX*1)

// moveFours copies four moves side by side, a line of each in turn, so that the hardware prefetches four streams. The
// count is a multiple of four, and the moves are alike as countAlike says.
//
// func moveFours(moves *move, count int)
TEXT ·moveFours(SB), NOSPLIT, $0-16
	MOVQ moves+0(FP), R8
	MOVQ count+8(FP), R9
	MOVQ move_n(R8), R13

four:
	MOVQ move_dst(R8), AX
	MOVQ move_src(R8), BX
	MOVQ (move__size+move_dst)(R8), DX
	MOVQ (move__size+move_src)(R8), SI
	MOVQ (2*move__size+move_dst)(R8), DI
	MOVQ (2*move__size+move_src)(R8), R10
	MOVQ (3*move__size+move_dst)(R8), R11
	MOVQ (3*move__size+move_src)(R8), R12
	XORQ CX, CX

line:
	LOAD_LINE(BX, Y0, Y1)
	LOAD_LINE(SI, Y2, Y3)
	LOAD_LINE(R10, Y4, Y5)
	LOAD_LINE(R12, Y6, Y7)
	STORE_LINE(AX, Y0, Y1)
	STORE_LINE(DX, Y2, Y3)
	STORE_LINE(DI, Y4, Y5)
	STORE_LINE(R11, Y6, Y7)
	ADDQ $64, CX
	CMPQ CX, R13
	JB   line
	ADDQ $(4*move__size), R8
	SUBQ $4, R9
	JNZ  four
	VZEROUPPER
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

// WARM fetches a line from each page of BX bytes at AX.
#define WARM              \
	ADDQ       AX, BX;    \
page:                     \
	PREFETCHT0 (AX);      \
	ORQ        $4095, AX; \
	INCQ       AX;        \
	CMPQ       AX, BX;    \
	JB         page

// func warmMoves(moves *move, count int, side uintptr)
TEXT ·warmMoves(SB), NOSPLIT, $0-24
	MOVQ moves+0(FP), SI
	MOVQ count+8(FP), CX
	MOVQ side+16(FP), DX

next:
	MOVQ (SI)(DX*1), AX
	MOVQ move_n(SI), BX
	WARM
	ADDQ $move__size, SI
	DECQ CX
	JNZ  next
	RET

// func warm(pieces [][]byte)
TEXT ·warm(SB), NOSPLIT, $0-24
	MOVQ  pieces_base+0(FP), SI
	MOVQ  pieces_len+8(FP), CX
	TESTQ CX, CX
	JZ    done

piece:
	MOVQ (SI), AX
	MOVQ 8(SI), BX
	WARM
	ADDQ $24, SI
	DECQ CX
	JNZ  piece

done:
	RET
