// The assembler lacks most of NEON's arithmetic, so these are the instructions' encodings, with every register 0.
// A register is then given by its number.

#define ON_THREE(opcode, d, n, m) WORD $((opcode) | (m)<<16 | (n)<<5 | (d))
#define ON_TWO(opcode, d, n)      WORD $((opcode) | (n)<<5 | (d))

// These take the size of their lanes.
#define LANES_8  0x000000
#define LANES_16 0x400000
#define LANES_32 0x800000
#define LANES_64 0xc00000

#define OP_ADD  0x4e208400
#define OP_MUL  0x4e209c00
#define OP_SMIN 0x4e206c00
#define OP_SMAX 0x4e206400
#define OP_UMIN 0x6e206c00
#define OP_UMAX 0x6e206400
#define OP_CMGT 0x4e203400
#define OP_CMHI 0x6e203400

// These take float32s, or float64s with DOUBLE. FMIN and FMAX pass NaN on and order the zeros.
#define DOUBLE 0x400000

#define OP_FADD  0x4e20d400
#define OP_FMUL  0x6e20dc00
#define OP_FMIN  0x4ea0f400
#define OP_FMAX  0x4e20f400
#define OP_FCMEQ 0x4e20e400

// These convert between float32s and the low or the high half of a register of float16s.
#define OP_FCVTL  0x0e217800
#define OP_FCVTL2 0x4e217800
#define OP_FCVTN  0x0e216800
#define OP_FCVTN2 0x4e216800

// Constants, in every lane.
#define ZERO      V24
#define ONE_32    V25
#define UNDER_TIE V26 // 0x7fff in 32 bits
#define NAN_32    V27
#define NAN_64    V28

#define SPREAD(value, lanes) \
	MOVD value, R6;          \
	VDUP R6, lanes

#define LOAD_CONSTANTS                    \
	VEOR ZERO.B16, ZERO.B16, ZERO.B16;    \
	SPREAD($1, ONE_32.S4);                \
	SPREAD($0x7fff, UNDER_TIE.S4);        \
	SPREAD($const_nanFloat32, NAN_32.S4); \
	SPREAD($const_nanFloat64, NAN_64.D2)

// A step combines V0 and V1 with V2 and V3, into V0 and V1. It may clobber V2 to V7, R6 and R7.

#define INTEGERS(opcode)       \
	ON_THREE(opcode, 0, 0, 2); \
	ON_THREE(opcode, 1, 1, 3)

// PICK_64 takes the second operand where the first is greater if INSERT is VBIT, and elsewhere if it is VBIF.
#define PICK_64(compare, INSERT)           \
	ON_THREE(compare | LANES_64, 4, 0, 2); \
	ON_THREE(compare | LANES_64, 5, 1, 3); \
	INSERT V4.B16, V2.B16, V0.B16;         \
	INSERT V5.B16, V3.B16, V1.B16

// PRODUCT_64 uses the general registers, since NEON cannot multiply such lanes.
#define PRODUCT_OF_LANES(x, y) \
	VMOV x, R6;                \
	VMOV y, R7;                \
	MUL  R7, R6;               \
	VMOV R6, x

#define PRODUCT_64                      \
	PRODUCT_OF_LANES(V0.D[0], V2.D[0]); \
	PRODUCT_OF_LANES(V0.D[1], V2.D[1]); \
	PRODUCT_OF_LANES(V1.D[0], V3.D[0]); \
	PRODUCT_OF_LANES(V1.D[1], V3.D[1])

// ARITHMETIC combines register x, which is also named X, with y. Each lane that is then not equal to itself becomes
// the one NaN.
#define ARITHMETIC(opcode, size, nan, X, x, y) \
	ON_THREE(opcode | size, x, x, y);          \
	ON_THREE(OP_FCMEQ | size, 7, x, x);        \
	VBIF V7.B16, nan.B16, X.B16

#define FLOATS(opcode, size, nan)            \
	ARITHMETIC(opcode, size, nan, V0, 0, 2); \
	ARITHMETIC(opcode, size, nan, V1, 1, 3)

#define FLOAT32(opcode) FLOATS(opcode, 0, NAN_32)
#define FLOAT64(opcode) FLOATS(opcode, DOUBLE, NAN_64)

// The steps for 16-bit floats widen the low halves to V4 and V6, and the high ones to V5 and V6. They need no more care
// for NaN: float32's one NaN narrows to theirs.

#define EIGHT_FLOAT16(opcode, x, y)          \
	ON_TWO(OP_FCVTL, 4, x);                  \
	ON_TWO(OP_FCVTL, 6, y);                  \
	ARITHMETIC(opcode, 0, NAN_32, V4, 4, 6); \
	ON_TWO(OP_FCVTL2, 5, x);                 \
	ON_TWO(OP_FCVTL2, 6, y);                 \
	ARITHMETIC(opcode, 0, NAN_32, V5, 5, 6); \
	ON_TWO(OP_FCVTN, x, 4);                  \
	ON_TWO(OP_FCVTN2, x, 5)

#define FLOAT16(opcode)          \
	EIGHT_FLOAT16(opcode, 0, 2); \
	EIGHT_FLOAT16(opcode, 1, 3)

// ROUND_BFLOAT16 is shiftToEven without the shift: the results are the high halves of the lanes.
#define ROUND_BFLOAT16(X)             \
	VUSHR $16, X.S4, V7.S4;           \
	VAND  ONE_32.B16, V7.B16, V7.B16; \
	VADD  UNDER_TIE.S4, X.S4, X.S4;   \
	VADD  V7.S4, X.S4, X.S4

#define EIGHT_BFLOAT16(opcode, X, Y)         \
	VZIP1 X.H8, ZERO.H8, V4.H8;              \
	VZIP1 Y.H8, ZERO.H8, V6.H8;              \
	ARITHMETIC(opcode, 0, NAN_32, V4, 4, 6); \
	ROUND_BFLOAT16(V4);                      \
	VZIP2 X.H8, ZERO.H8, V5.H8;              \
	VZIP2 Y.H8, ZERO.H8, V6.H8;              \
	ARITHMETIC(opcode, 0, NAN_32, V5, 5, 6); \
	ROUND_BFLOAT16(V5);                      \
	VUZP2 V5.H8, V4.H8, X.H8

#define BFLOAT16(opcode)            \
	EIGHT_BFLOAT16(opcode, V0, V2); \
	EIGHT_BFLOAT16(opcode, V1, V3)
