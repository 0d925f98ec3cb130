package gflags

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// SizeVar declares a number of bytes, which may have a unit. As for dd, 1K and 1KiB are 1,024, and 1KB is 1,000.
func SizeVar(flags *pflag.FlagSet, p *int64, name string, value int64, usage string) {
	*p = value
	flags.Var((*size)(p), name, usage)
}

type size int64

func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }
func (*size) Type() string     { return "size" }

var sizeSyntax = regexp.MustCompile(`^(\+?\d+(?:\.\d+)?|0x[\da-f]+) ?(?:([kmgt])(i|ib|b)?|b)?$`)

func (s *size) Set(text string) error {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("a size is a number of bytes, with a unit if you like, such as 4096, 4KiB or 1G")
	}
	bytes, _ := new(big.Rat).SetString(parts[1]) // which the syntax has checked
	step := big.NewRat(1024, 1)
	if parts[3] == "b" {
		step.SetInt64(1000)
	}
	for range strings.Index(" kmgt", parts[2]) {
		bytes.Mul(bytes, step)
	}
	if !bytes.IsInt() || !bytes.Num().IsInt64() {
		return errors.New("a size must come to a whole number of bytes, under 2^63")
	}
	*s = size(bytes.Num().Int64())
	return nil
}
