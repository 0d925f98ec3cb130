package cu

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// This file runs as much of PTX as the kernel uses, one thread at a time.

type instruction struct {
	predicate string
	name      string   // without the type
	bits      int      // of the type
	operands  []string // an address is two: a register and an offset
}

type program struct {
	instructions []instruction
	labels       map[string]int
}

var (
	comment = regexp.MustCompile(`//.*`)
	word    = regexp.MustCompile(`\[[^]]*]|[^\s,{}]+`)
	typed   = regexp.MustCompile(`^(.*)\.[usb](\d+)$`)
)

func parse(text string) program {
	p := program{labels: make(map[string]int)}
	_, body, _ := strings.Cut(comment.ReplaceAllString(text, ""), "{")
	for statement := range strings.SplitSeq(body, ";") {
		words := word.FindAllString(statement, -1)
		for ; len(words) > 0 && strings.HasSuffix(words[0], ":"); words = words[1:] {
			p.labels[strings.TrimSuffix(words[0], ":")] = len(p.instructions)
		}
		if len(words) == 0 || words[0] == ".reg" {
			continue
		}
		var in instruction
		if words[0][0] == '@' {
			in.predicate, words = words[0][1:], words[1:]
		}
		in.name = words[0]
		if parts := typed.FindStringSubmatch(in.name); parts != nil {
			in.name, in.bits = parts[1], testkit.Must(strconv.Atoi(parts[2]))
		}
		for _, operand := range words[1:] {
			if operand[0] == '[' {
				in.operands = append(in.operands, strings.Split(strings.Trim(operand, "[]")+"+0", "+")[:2]...)
			} else {
				in.operands = append(in.operands, operand)
			}
		}
		p.instructions = append(p.instructions, in)
	}
	return p
}

// A machine is global memory, in which an address is an index.
type machine struct {
	memory []byte
	// touch is told of each access.
	touch func(store bool, at uint64, size int)
}

func (m machine) access(store bool, at uint64, size int) []byte {
	if at%uint64(size) != 0 {
		panic(fmt.Sprintf("an access of %d bytes at %#x is misaligned", size, at))
	}
	m.touch(store, at, size)
	return m.memory[at:][:size]
}

// run takes the parameters and the special registers, and uses that map for the rest.
func (m machine) run(p program, registers map[string]uint64) {
	for next := 0; ; {
		in := p.instructions[next]
		value := func(i int) uint64 {
			if v, ok := registers[in.operands[i]]; ok {
				return v
			}
			return uint64(testkit.Must(strconv.ParseInt(in.operands[i], 10, 64))) // or else a register has not been set
		}
		next++
		if in.predicate != "" && registers[in.predicate] == 0 {
			continue
		}
		switch size := in.bits / 8; in.name {
		case "ret":
			return
		case "bra":
			next = p.labels[in.operands[0]]
		case "ld.global", "ld.global.v2":
			n := len(in.operands) - 2
			from := m.access(false, value(n)+value(n+1), n*size)
			for i := range n {
				var bytes [8]byte
				copy(bytes[:size], from[i*size:])
				registers[in.operands[i]] = binary.LittleEndian.Uint64(bytes[:])
			}
		case "st.global", "st.global.v2":
			n := len(in.operands) - 2
			to := m.access(true, value(0)+value(1), n*size)
			for i := range n {
				copy(to[i*size:][:size], binary.LittleEndian.AppendUint64(nil, value(2+i)))
			}
		case "mad.wide", "cvt.u64": // whose type is that of their inputs
			registers[in.operands[0]] = compute(in.name, value)
		default:
			registers[in.operands[0]] = compute(in.name, value) & (1<<in.bits - 1)
		}
	}
}

func compute(name string, value func(int) uint64) uint64 {
	truth := func(holds bool) uint64 {
		if holds {
			return 1
		}
		return 0
	}
	switch a := value(1); name {
	case "mov", "ld.param", "cvt.u64", "cvta.to.global":
		return a
	case "neg":
		return -a
	case "add":
		return a + value(2)
	case "sub":
		return a - value(2)
	case "and":
		return a & value(2)
	case "shl":
		return a << value(2)
	case "shr":
		return a >> value(2)
	case "min":
		return min(a, value(2))
	case "mad.lo", "mad.wide":
		return a*value(2) + value(3)
	case "setp.ne":
		return truth(a != value(2))
	case "setp.lt":
		return truth(a < value(2))
	case "setp.gt":
		return truth(a > value(2))
	case "setp.ge":
		return truth(a >= value(2))
	}
	panic("the interpreter lacks " + name)
}
