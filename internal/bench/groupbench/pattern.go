package groupbench

import "github.com/ferry-xfer/ferry/group"

const (
	// period is a prime, so that no part or chunk lines up with it. Repeating makes large buffers cheap to fill.
	period = 16_411
	// poison is no input and no result.
	poison = 127
	// contributors is how many ranks affect one element of a reduction. They
	// differ from one element to the next, and the others give a neutral value.
	contributors = 4
)

// A pattern gives each rank's input. Inputs and partial results are whole numbers from 0 to 101, which every
// type holds exactly, so the result does not depend on the order of a reduction.
type pattern struct {
	seed    int
	ranks   int
	op      group.Op
	reduces bool
}

func (p pattern) noise(rank, index int) int {
	const golden = 0x9e3779b97f4a7c15
	x := (uint64(p.seed)<<40 + uint64(rank)<<20 + uint64(index%period)) * golden
	return int((x ^ x>>32) * golden >> 33)
}

func (p pattern) firstContributor(index int) int { return p.noise(p.ranks, index) % p.ranks }

func (p pattern) input(rank, index int) int {
	noise := p.noise(rank, index)
	switch {
	case !p.reduces:
		return 1 + noise%100
	case (rank-p.firstContributor(index)+p.ranks)%p.ranks >= contributors:
		return p.neutral()
	case p.op == group.Sum:
		return 1 + noise%(100/contributors)
	case p.op == group.Product:
		return 2 + noise%2
	}
	return 1 + noise%100
}

func (p pattern) neutral() int {
	switch p.op {
	case group.Product:
		return 1
	case group.Min:
		return 101
	}
	return 0
}

func (p pattern) reduction(index int) int {
	result, first := p.neutral(), p.firstContributor(index)
	for i := range min(contributors, p.ranks) {
		switch input := p.input((first+i)%p.ranks, index); p.op {
		case group.Sum:
			result += input
		case group.Product:
			result *= input
		case group.Min:
			result = min(result, input)
		case group.Max:
			result = max(result, input)
		}
	}
	return result
}

// fill sets each element to a value that repeats with the period.
func fill[T any](buffer []T, value func(index int) T) {
	first := buffer[:min(len(buffer), period)]
	for i := range first {
		first[i] = value(i)
	}
	for at := len(first); at < len(buffer); {
		at += copy(buffer[at:], first)
	}
}

// firstWrong returns the index of the first element that is not as fill would set it, or -1.
func firstWrong[T comparable](buffer []T, value func(index int) T) int {
	for i := range min(len(buffer), period) {
		if buffer[i] != value(i) {
			return i
		}
	}
	for i := period; i < len(buffer); i++ {
		if buffer[i] != buffer[i-period] {
			return i
		}
	}
	return -1
}
