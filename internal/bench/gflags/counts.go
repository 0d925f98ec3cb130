package gflags

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// CountsVar declares numbers with commas between, in which 8k and 8K are 8,192, as in a size. A flag that is given again adds to them.
func CountsVar(flags *pflag.FlagSet, p *[]int64, name string, value []int64, usage string) {
	*p = value
	flags.Var(&counts{numbers: p}, name, usage)
}

type counts struct {
	numbers *[]int64
	given   bool
}

func (*counts) Type() string { return "counts" }

func (c *counts) String() string {
	var texts []string
	for _, number := range *c.numbers {
		texts = append(texts, strconv.FormatInt(number, 10))
	}
	return strings.Join(texts, ",")
}

func (c *counts) Set(text string) error {
	if !c.given {
		*c.numbers, c.given = nil, true
	}
	for item := range strings.SplitSeq(text, ",") {
		var number size
		if number.Set(item) != nil || strings.HasSuffix(strings.ToLower(item), "b") {
			return fmt.Errorf("%.20q is not a whole number, such as 8192 or 8k", item)
		}
		*c.numbers = append(*c.numbers, int64(number))
	}
	return nil
}
