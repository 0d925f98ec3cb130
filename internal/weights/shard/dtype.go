package shard

import (
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A DType is the type of a tensor's elements. It has safetensors' name, such as "BF16", or torch's where safetensors has none.
type DType string

const (
	float4 DType = "F4"
	// float4Pair is how torch holds float4: two in each element, along the last dimension.
	float4Pair DType = "float4_e2m1fn_x2"
)

var dtypeBits = map[DType]int{
	"BOOL": 8, "U8": 8, "U16": 16, "U32": 32, "U64": 64, "I8": 8, "I16": 16, "I32": 32, "I64": 64,
	"F16": 16, "BF16": 16, "F32": 32, "F64": 64, "C64": 64,
	"F8_E4M3": 8, "F8_E4M3FNUZ": 8, "F8_E5M2": 8, "F8_E5M2FNUZ": 8, "F8_E8M0": 8,
	"F6_E2M3": 6, "F6_E3M2": 6, float4: 4, float4Pair: 8,

	"complex32": 32, "bcomplex32": 32, "complex128": 128,
	"qint8": 8, "quint8": 8, "qint32": 32, "quint4x2": 8, "quint2x4": 8,
	"bits1x8": 8, "bits2x4": 8, "bits4x2": 8, "bits8": 8, "bits16": 16,
	// torch gives each of these a whole byte.
	"int1": 8, "int2": 8, "int3": 8, "int4": 8, "int5": 8, "int6": 8, "int7": 8,
	"uint1": 8, "uint2": 8, "uint3": 8, "uint4": 8, "uint5": 8, "uint6": 8, "uint7": 8,
}

var torchNames = map[string]DType{
	"bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
	"int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
	"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64", "complex64": "C64",
	"float8_e4m3fn": "F8_E4M3", "float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2": "F8_E5M2", "float8_e5m2fnuz": "F8_E5M2FNUZ",
	"float8_e8m0fnu": "F8_E8M0",
}

// ParseDType returns the dtype that safetensors ("BF16"), torch ("torch.bfloat16") or NumPy ("float32") calls name.
func ParseDType(name string) (DType, error) {
	bare := strings.TrimPrefix(name, "torch.")
	if d, ok := torchNames[bare]; ok {
		return d, nil
	}
	if d := DType(bare); d.Bits() > 0 {
		return d, nil
	}
	return "", errs.New(errs.ErrRange, "unknown dtype %.40q", name)
}

// Bits returns the size of an element, or 0 if the dtype is unknown.
func (d DType) Bits() int { return dtypeBits[d] }

// Torch returns the dtype's name in torch, without "torch.", or "" if torch has none. That of F4 is float4_e2m1fn_x2,
// whose last dimension is half as long.
func (d DType) Torch() string {
	for name, other := range torchNames {
		if other == d {
			return name
		}
	}
	switch {
	case d == float4:
		return string(float4Pair)
	case d.Bits() < 8:
		return ""
	}
	return string(d)
}
