//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"
#include "ops_amd64.h"

// Registers:
//	DI  dst     SI  a     DX  b     CX  the bytes left

// A step loads the vectors at an offset, applies an operation and stores the result. The steps for
// 16-bit floats need no care for NaN: float32's one NaN narrows to theirs.

#define DIRECT(OP, off)  \
	VMOVDQU off(SI), Y0; \
	VMOVDQU off(DX), Y1; \
	OP;                  \
	VMOVDQU Y0, off(DI)

#define NEAREST_EVEN $0

#define EIGHT_FLOAT16(OP, off) \
	VCVTPH2PS off(SI), Y0;     \
	VCVTPH2PS off(DX), Y1;     \
	OP;                        \
	VCVTPS2PH NEAREST_EVEN, Y0, off(DI)

#define FLOAT16(OP, off)    \
	EIGHT_FLOAT16(OP, off); \
	EIGHT_FLOAT16(OP, (off+16))

// ROUND_BFLOAT16 is shiftToEven without the shift: the results are the high halves of Y0.
#define ROUND_BFLOAT16        \
	VPSRLD $16, Y0, Y1;       \
	VPAND  ONE_32, Y1, Y1;    \
	VPADDD UNDER_TIE, Y0, Y0; \
	VPADDD Y1, Y0, Y0

// BFLOAT16 takes the even elements and then the odd ones, so that none changes lanes.
#define BFLOAT16(OP, off)         \
	VMOVDQU  off(SI), Y4;         \
	VMOVDQU  off(DX), Y5;         \
	VPSLLD   $16, Y4, Y0;         \
	VPSLLD   $16, Y5, Y1;         \
	OP;                           \
	ROUND_BFLOAT16;               \
	VPSRLD   $16, Y0, Y6;         \
	VPAND    HIGH_HALVES, Y4, Y0; \
	VPAND    HIGH_HALVES, Y5, Y1; \
	OP;                           \
	ROUND_BFLOAT16;               \
	VPBLENDW $0x55, Y6, Y0, Y0;   \
	VMOVDQU  Y0, off(DI)

// LOOKAHEAD is how many bytes ahead a kernel fetches. The hardware's prefetcher stops at every page.
#define LOOKAHEAD 2048

// SLOT is a kernel's offset in the table.
#define SLOT(type, op) (((type)*const_Max+(op))*8)

// KERNEL defines a kernel and enters it in the table, which must be filled in ascending order.
#define KERNEL(name, type, op, STEP, OP)          \
DATA kernels<>+SLOT(type, op)(SB)/8, $name<>(SB); \
TEXT name<>(SB), NOSPLIT, $0;                     \
	SUBQ $64, CX;                                 \
	JB   tail;                                    \
	PCALIGN $32;                                  \
line:                                             \
	PREFETCHT0 LOOKAHEAD(SI);                     \
	PREFETCHT0 LOOKAHEAD(DX);                     \
	PREFETCHT0 LOOKAHEAD(DI);                     \
	STEP(OP, 0);                                  \
	STEP(OP, 32);                                 \
	ADDQ $64, SI;                                 \
	ADDQ $64, DX;                                 \
	ADDQ $64, DI;                                 \
	SUBQ $64, CX;                                 \
	JAE  line;                                    \
tail:                                             \
	TESTQ $32, CX;                                \
	JZ   done;                                    \
	STEP(OP, 0);                                  \
done:                                             \
	VZEROUPPER;                                   \
	RET

KERNEL(sumInt8, const_Int8, const_Sum, DIRECT, ONE(VPADDB))
KERNEL(productInt8, const_Int8, const_Product, DIRECT, PRODUCT_8)
KERNEL(minInt8, const_Int8, const_Min, DIRECT, ONE(VPMINSB))
KERNEL(maxInt8, const_Int8, const_Max, DIRECT, ONE(VPMAXSB))

KERNEL(sumInt16, const_Int16, const_Sum, DIRECT, ONE(VPADDW))
KERNEL(productInt16, const_Int16, const_Product, DIRECT, ONE(VPMULLW))
KERNEL(minInt16, const_Int16, const_Min, DIRECT, ONE(VPMINSW))
KERNEL(maxInt16, const_Int16, const_Max, DIRECT, ONE(VPMAXSW))

KERNEL(sumInt32, const_Int32, const_Sum, DIRECT, ONE(VPADDD))
KERNEL(productInt32, const_Int32, const_Product, DIRECT, ONE(VPMULLD))
KERNEL(minInt32, const_Int32, const_Min, DIRECT, ONE(VPMINSD))
KERNEL(maxInt32, const_Int32, const_Max, DIRECT, ONE(VPMAXSD))

KERNEL(sumInt64, const_Int64, const_Sum, DIRECT, ONE(VPADDQ))
KERNEL(productInt64, const_Int64, const_Product, DIRECT, PRODUCT_64)
KERNEL(minInt64, const_Int64, const_Min, DIRECT, PICK_INT64(Y0, Y1))
KERNEL(maxInt64, const_Int64, const_Max, DIRECT, PICK_INT64(Y1, Y0))

KERNEL(sumUint8, const_Uint8, const_Sum, DIRECT, ONE(VPADDB))
KERNEL(productUint8, const_Uint8, const_Product, DIRECT, PRODUCT_8)
KERNEL(minUint8, const_Uint8, const_Min, DIRECT, ONE(VPMINUB))
KERNEL(maxUint8, const_Uint8, const_Max, DIRECT, ONE(VPMAXUB))

KERNEL(sumUint16, const_Uint16, const_Sum, DIRECT, ONE(VPADDW))
KERNEL(productUint16, const_Uint16, const_Product, DIRECT, ONE(VPMULLW))
KERNEL(minUint16, const_Uint16, const_Min, DIRECT, ONE(VPMINUW))
KERNEL(maxUint16, const_Uint16, const_Max, DIRECT, ONE(VPMAXUW))

KERNEL(sumUint32, const_Uint32, const_Sum, DIRECT, ONE(VPADDD))
KERNEL(productUint32, const_Uint32, const_Product, DIRECT, ONE(VPMULLD))
KERNEL(minUint32, const_Uint32, const_Min, DIRECT, ONE(VPMINUD))
KERNEL(maxUint32, const_Uint32, const_Max, DIRECT, ONE(VPMAXUD))

KERNEL(sumUint64, const_Uint64, const_Sum, DIRECT, ONE(VPADDQ))
KERNEL(productUint64, const_Uint64, const_Product, DIRECT, PRODUCT_64)
KERNEL(minUint64, const_Uint64, const_Min, DIRECT, PICK_UINT64(Y0, Y1))
KERNEL(maxUint64, const_Uint64, const_Max, DIRECT, PICK_UINT64(Y1, Y0))

KERNEL(sumFloat16, const_Float16, const_Sum, FLOAT16, SUM_PS)
KERNEL(productFloat16, const_Float16, const_Product, FLOAT16, PRODUCT_PS)
KERNEL(minFloat16, const_Float16, const_Min, FLOAT16, MIN_PS)
KERNEL(maxFloat16, const_Float16, const_Max, FLOAT16, MAX_PS)

KERNEL(sumBFloat16, const_BFloat16, const_Sum, BFLOAT16, SUM_PS)
KERNEL(productBFloat16, const_BFloat16, const_Product, BFLOAT16, PRODUCT_PS)
KERNEL(minBFloat16, const_BFloat16, const_Min, BFLOAT16, MIN_PS)
KERNEL(maxBFloat16, const_BFloat16, const_Max, BFLOAT16, MAX_PS)

KERNEL(sumFloat32, const_Float32, const_Sum, DIRECT, SUM_PS)
KERNEL(productFloat32, const_Float32, const_Product, DIRECT, PRODUCT_PS)
KERNEL(minFloat32, const_Float32, const_Min, DIRECT, MIN_PS)
KERNEL(maxFloat32, const_Float32, const_Max, DIRECT, MAX_PS)

KERNEL(sumFloat64, const_Float64, const_Sum, DIRECT, SUM_PD)
KERNEL(productFloat64, const_Float64, const_Product, DIRECT, PRODUCT_PD)
KERNEL(minFloat64, const_Float64, const_Min, DIRECT, MIN_PD)
KERNEL(maxFloat64, const_Float64, const_Max, DIRECT, MAX_PD)

GLOBL kernels<>(SB), RODATA, $(SLOT(const_Float64, const_Max)+8)

// func runKernel(t Type, op Op, dst, a, b *byte, size int)
TEXT ·runKernel(SB), NOSPLIT, $0-40
	LOAD_CONSTANTS
	MOVQ    dst+8(FP), DI
	MOVQ    a+16(FP), SI
	MOVQ    b+24(FP), DX
	MOVQ    size+32(FP), CX
	MOVBQZX t+0(FP), AX
	MOVBQZX op+1(FP), BX
	IMULQ   $const_Max, AX
	ADDQ    BX, AX
	LEAQ    kernels<>(SB), BX
	MOVQ    (BX)(AX*8), AX
	JMP     AX
