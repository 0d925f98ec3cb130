// An operation combines Y0 with Y1 into Y0, and may clobber Y1 to Y3.

// Constants, in every lane.
#define ONE_32      Y8
#define UNDER_TIE   Y9  // 0x7fff in 32 bits
#define HIGH_HALVES Y10 // 0xffff0000
#define HIGH_BYTES  Y11 // 0xff00
#define SIGN_64     Y12
#define NAN_32      Y13
#define NAN_64      Y14

#define SPREAD(value, Y)    \
	MOVQ         value, AX; \
	VMOVQ        AX, X0;    \
	VPBROADCASTQ X0, Y

#define LOAD_CONSTANTS                               \
	VPCMPEQD Y1, Y1, Y1;                             \
	VPSRLD   $31, Y1, ONE_32;                        \
	VPSRLD   $17, Y1, UNDER_TIE;                     \
	VPSLLD   $16, Y1, HIGH_HALVES;                   \
	VPSLLW   $8, Y1, HIGH_BYTES;                     \
	VPSLLQ   $63, Y1, SIGN_64;                       \
	SPREAD($(const_nanFloat32*0x100000001), NAN_32); \
	SPREAD($const_nanFloat64, NAN_64)

// ONE is an operation that AVX2 has an instruction for.
#define ONE(INSTRUCTION) INSTRUCTION Y1, Y0, Y0

// PRODUCT_8 multiplies the even and the odd bytes apart, as 16-bit numbers.
#define PRODUCT_8               \
	VPSRLW  $8, Y0, Y2;         \
	VPAND   HIGH_BYTES, Y1, Y3; \
	VPMULLW Y3, Y2, Y2;         \
	VPMULLW Y1, Y0, Y0;         \
	VPANDN  Y0, HIGH_BYTES, Y0; \
	VPOR    Y2, Y0, Y0

// PRODUCT_64 is long multiplication with 32-bit digits.
#define PRODUCT_64        \
	VPSRLQ   $32, Y0, Y2; \
	VPSRLQ   $32, Y1, Y3; \
	VPMULUDQ Y1, Y2, Y2;  \
	VPMULUDQ Y0, Y3, Y3;  \
	VPMULUDQ Y1, Y0, Y0;  \
	VPADDQ   Y3, Y2, Y2;  \
	VPSLLQ   $32, Y2, Y2; \
	VPADDQ   Y2, Y0, Y0

// PICK_INT64 and PICK_UINT64 take Y1 where x > y, and keep Y0 elsewhere.
#define PICK_INT64(x, y) \
	VPCMPGTQ  y, x, Y2;  \
	VBLENDVPD Y2, Y1, Y0, Y0

#define PICK_UINT64(x, y)     \
	VPXOR     SIGN_64, x, Y2; \
	VPXOR     SIGN_64, y, Y3; \
	VPCMPGTQ  Y3, Y2, Y2;     \
	VBLENDVPD Y2, Y1, Y0, Y0

#define UNORDERED $3

#define ARITHMETIC(INSTRUCTION, COMPARE, BLEND, nan) \
	INSTRUCTION Y1, Y0, Y0;                          \
	COMPARE     UNORDERED, Y0, Y0, Y2;               \
	BLEND       Y2, nan, Y0, Y0

// Given two zeros, the instructions for min and max return the second. EXTREME asks in both orders,
// and MERGE settles the sign.
#define EXTREME(INSTRUCTION, MERGE, COMPARE, BLEND, nan) \
	COMPARE     UNORDERED, Y1, Y0, Y2;                   \
	INSTRUCTION Y0, Y1, Y3;                              \
	INSTRUCTION Y1, Y0, Y0;                              \
	MERGE       Y3, Y0, Y0;                              \
	BLEND       Y2, nan, Y0, Y0

#define SUM_PS     ARITHMETIC(VADDPS, VCMPPS, VBLENDVPS, NAN_32)
#define PRODUCT_PS ARITHMETIC(VMULPS, VCMPPS, VBLENDVPS, NAN_32)
#define MIN_PS     EXTREME(VMINPS, VORPS, VCMPPS, VBLENDVPS, NAN_32)
#define MAX_PS     EXTREME(VMAXPS, VANDPS, VCMPPS, VBLENDVPS, NAN_32)

#define SUM_PD     ARITHMETIC(VADDPD, VCMPPD, VBLENDVPD, NAN_64)
#define PRODUCT_PD ARITHMETIC(VMULPD, VCMPPD, VBLENDVPD, NAN_64)
#define MIN_PD     EXTREME(VMINPD, VORPD, VCMPPD, VBLENDVPD, NAN_64)
#define MAX_PD     EXTREME(VMAXPD, VANDPD, VCMPPD, VBLENDVPD, NAN_64)
