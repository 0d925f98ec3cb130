//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"
#include "ops_arm64.h"

// Registers:
//	R0  dst     R1  a     R2  b     R3  the bytes left

// SLOT is a kernel's offset in the table.
#define SLOT(type, op) (((type)*const_Max+(op))*8)

// KERNEL defines a kernel and enters it in the table, which must be filled in ascending order.
#define KERNEL(name, type, op, STEP)              \
DATA kernels<>+SLOT(type, op)(SB)/8, $name<>(SB); \
TEXT name<>(SB), NOSPLIT, $0;                     \
next:                                             \
	VLD1.P 32(R1), [V0.B16, V1.B16];              \
	VLD1.P 32(R2), [V2.B16, V3.B16];              \
	STEP;                                         \
	VST1.P [V0.B16, V1.B16], 32(R0);              \
	SUB    $32, R3;                               \
	CBNZ   R3, next;                              \
	RET

KERNEL(sumInt8, const_Int8, const_Sum, INTEGERS(OP_ADD | LANES_8))
KERNEL(productInt8, const_Int8, const_Product, INTEGERS(OP_MUL | LANES_8))
KERNEL(minInt8, const_Int8, const_Min, INTEGERS(OP_SMIN | LANES_8))
KERNEL(maxInt8, const_Int8, const_Max, INTEGERS(OP_SMAX | LANES_8))

KERNEL(sumInt16, const_Int16, const_Sum, INTEGERS(OP_ADD | LANES_16))
KERNEL(productInt16, const_Int16, const_Product, INTEGERS(OP_MUL | LANES_16))
KERNEL(minInt16, const_Int16, const_Min, INTEGERS(OP_SMIN | LANES_16))
KERNEL(maxInt16, const_Int16, const_Max, INTEGERS(OP_SMAX | LANES_16))

KERNEL(sumInt32, const_Int32, const_Sum, INTEGERS(OP_ADD | LANES_32))
KERNEL(productInt32, const_Int32, const_Product, INTEGERS(OP_MUL | LANES_32))
KERNEL(minInt32, const_Int32, const_Min, INTEGERS(OP_SMIN | LANES_32))
KERNEL(maxInt32, const_Int32, const_Max, INTEGERS(OP_SMAX | LANES_32))

KERNEL(sumInt64, const_Int64, const_Sum, INTEGERS(OP_ADD | LANES_64))
KERNEL(productInt64, const_Int64, const_Product, PRODUCT_64)
KERNEL(minInt64, const_Int64, const_Min, PICK_64(OP_CMGT, VBIT))
KERNEL(maxInt64, const_Int64, const_Max, PICK_64(OP_CMGT, VBIF))

KERNEL(sumUint8, const_Uint8, const_Sum, INTEGERS(OP_ADD | LANES_8))
KERNEL(productUint8, const_Uint8, const_Product, INTEGERS(OP_MUL | LANES_8))
KERNEL(minUint8, const_Uint8, const_Min, INTEGERS(OP_UMIN | LANES_8))
KERNEL(maxUint8, const_Uint8, const_Max, INTEGERS(OP_UMAX | LANES_8))

KERNEL(sumUint16, const_Uint16, const_Sum, INTEGERS(OP_ADD | LANES_16))
KERNEL(productUint16, const_Uint16, const_Product, INTEGERS(OP_MUL | LANES_16))
KERNEL(minUint16, const_Uint16, const_Min, INTEGERS(OP_UMIN | LANES_16))
KERNEL(maxUint16, const_Uint16, const_Max, INTEGERS(OP_UMAX | LANES_16))

KERNEL(sumUint32, const_Uint32, const_Sum, INTEGERS(OP_ADD | LANES_32))
KERNEL(productUint32, const_Uint32, const_Product, INTEGERS(OP_MUL | LANES_32))
KERNEL(minUint32, const_Uint32, const_Min, INTEGERS(OP_UMIN | LANES_32))
KERNEL(maxUint32, const_Uint32, const_Max, INTEGERS(OP_UMAX | LANES_32))

KERNEL(sumUint64, const_Uint64, const_Sum, INTEGERS(OP_ADD | LANES_64))
KERNEL(productUint64, const_Uint64, const_Product, PRODUCT_64)
KERNEL(minUint64, const_Uint64, const_Min, PICK_64(OP_CMHI, VBIT))
KERNEL(maxUint64, const_Uint64, const_Max, PICK_64(OP_CMHI, VBIF))

KERNEL(sumFloat16, const_Float16, const_Sum, FLOAT16(OP_FADD))
KERNEL(productFloat16, const_Float16, const_Product, FLOAT16(OP_FMUL))
KERNEL(minFloat16, const_Float16, const_Min, FLOAT16(OP_FMIN))
KERNEL(maxFloat16, const_Float16, const_Max, FLOAT16(OP_FMAX))

KERNEL(sumBFloat16, const_BFloat16, const_Sum, BFLOAT16(OP_FADD))
KERNEL(productBFloat16, const_BFloat16, const_Product, BFLOAT16(OP_FMUL))
KERNEL(minBFloat16, const_BFloat16, const_Min, BFLOAT16(OP_FMIN))
KERNEL(maxBFloat16, const_BFloat16, const_Max, BFLOAT16(OP_FMAX))

KERNEL(sumFloat32, const_Float32, const_Sum, FLOAT32(OP_FADD))
KERNEL(productFloat32, const_Float32, const_Product, FLOAT32(OP_FMUL))
KERNEL(minFloat32, const_Float32, const_Min, FLOAT32(OP_FMIN))
KERNEL(maxFloat32, const_Float32, const_Max, FLOAT32(OP_FMAX))

KERNEL(sumFloat64, const_Float64, const_Sum, FLOAT64(OP_FADD))
KERNEL(productFloat64, const_Float64, const_Product, FLOAT64(OP_FMUL))
KERNEL(minFloat64, const_Float64, const_Min, FLOAT64(OP_FMIN))
KERNEL(maxFloat64, const_Float64, const_Max, FLOAT64(OP_FMAX))

GLOBL kernels<>(SB), RODATA, $(SLOT(const_Float64, const_Max)+8)

// func runKernel(t Type, op Op, dst, a, b *byte, size int)
TEXT ·runKernel(SB), NOSPLIT, $0-40
	LOAD_CONSTANTS
	MOVD  dst+8(FP), R0
	MOVD  a+16(FP), R1
	MOVD  b+24(FP), R2
	MOVD  size+32(FP), R3
	MOVBU t+0(FP), R4
	MOVBU op+1(FP), R5
	MOVD  $const_Max, R6
	MUL   R6, R4
	ADD   R5, R4
	MOVD  $kernels<>(SB), R5
	MOVD  (R5)(R4<<3), R4
	JMP   (R4)
