package shard

import (
	"bufio"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A manifest is a count of groups, and then the groups in packed order. Numbers are unsigned varints, and a string follows its length.
//
//	group: dtype, dimensions, shape, count of boxes, each box's start and extent, names
//	names: a string that inflates to, for each name: 2 * (bytes in common with the last name) + (1 if tied to it), the rest of the name
//
// Most ranks have the same names in a group, so that an index inflates them only once.

func encodeManifest(groups []*group) []byte {
	out := binary.AppendUvarint(nil, uint64(len(groups)))
	var names []byte
	var deflated bytes.Buffer
	// Neither a valid level nor a write to a buffer can fail.
	deflater, _ := flate.NewWriter(nil, flate.DefaultCompression)
	for _, g := range groups {
		names = appendNames(names[:0], g.tensors)
		deflated.Reset()
		deflater.Reset(&deflated)
		_, _ = deflater.Write(names)
		_ = deflater.Close()
		out = appendString(g.appendTo(out), deflated.String())
	}
	return out
}

func (f *form) appendTo(out []byte) []byte {
	out = appendString(out, string(f.dtype))
	out = appendNumbers(binary.AppendUvarint(out, uint64(len(f.shape))), f.shape)
	out = binary.AppendUvarint(out, uint64(len(f.boxes)))
	for _, b := range f.boxes {
		out = b.appendTo(out)
	}
	return out
}

func appendNames(out []byte, tensors []held) []byte {
	last := ""
	for _, t := range tensors {
		for i, name := range t.names {
			common := 0
			for common < min(len(name), len(last)) && name[common] == last[common] {
				common++
			}
			out = appendString(binary.AppendUvarint(out, uint64(2*common+min(i, 1))), name[common:])
			last = name
		}
	}
	return out
}

func appendString(out []byte, s string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(s))), s...)
}

var errMalformed = errors.New("it is cut short, or a number in it is out of range")

// A decoder reads a manifest. After an error it gives zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number(most int64) int64 {
	n, length := binary.Uvarint(d.rest)
	if d.err != nil || length <= 0 || n > uint64(most) {
		d.err = errMalformed
		return 0
	}
	d.rest = d.rest[length:]
	return int64(n)
}

// count reads a number of things that follow, each of at least a byte.
func (d *decoder) count() int { return int(d.number(int64(max(0, len(d.rest)-1)))) }

func (d *decoder) numbers(count int) []int64 {
	numbers := make([]int64, count)
	for i := range numbers {
		numbers[i] = d.number(math.MaxInt64)
	}
	return numbers
}

func (d *decoder) bytes() []byte {
	n := d.count()
	if n > len(d.rest) {
		d.err = errMalformed
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

// form reads a form, and checks it as NewLayout would have.
func (d *decoder) form() (*form, error) {
	f := &form{dtype: DType(d.bytes())}
	dims := int(d.number(MaxDims))
	f.shape = d.numbers(dims)
	for count := d.count(); count > 0 && d.err == nil; count-- {
		f.boxes = append(f.boxes, box{d.numbers(dims), d.numbers(dims)})
	}
	if d.err != nil {
		return nil, d.err
	}
	if _, err := (Tensor{DType: f.dtype, Shape: f.shape}).Size(); err != nil {
		return nil, err
	}
	for _, b := range f.boxes {
		if b.isEmpty() || b.checkInside(f.shape) != nil || b.checkWholeBytes(f.dtype, f.shape) != nil {
			return nil, errMalformed
		}
	}
	return f, nil
}

// decodeNames calls add with each name and the number of its tensor, and returns how many tensors there are.
func decodeNames(deflated []byte, add func(name string, tensor int64) error) (tensors int64, _ error) {
	r := bufio.NewReader(flate.NewReader(bytes.NewReader(deflated)))
	var buf [MaxName]byte
	name := buf[:0]
	for {
		head, err := binary.ReadUvarint(r)
		if errors.Is(err, io.EOF) && tensors > 0 {
			return tensors, nil
		}
		common, isTied := head/2, head%2 == 1
		rest, restErr := binary.ReadUvarint(r)
		if err != nil || restErr != nil || common > uint64(len(name)) || rest > MaxName-common || isTied && tensors == 0 {
			return 0, errMalformed
		}
		name = buf[:common+rest]
		if _, err := io.ReadFull(r, name[common:]); err != nil {
			return 0, errMalformed
		}
		if !isTied {
			tensors++
		}
		if err := add(string(name), tensors-1); err != nil {
			return 0, err
		}
	}
}

// A nameBudget bounds the memory that the names of a layout or an index take, since a short manifest can inflate to any number.
type nameBudget struct{ names, bytes int }

const (
	maxNames     = 4 << 20
	maxNameBytes = 256 << 20
)

func (b *nameBudget) spend(name string) error {
	if len(name) > MaxName {
		return errs.New(errs.ErrLimit, "tensor %.60q: its name has %d bytes, and the most is %d", name, len(name), MaxName)
	}
	b.names++
	b.bytes += len(name)
	if b.names > maxNames || b.bytes > maxNameBytes {
		return errs.New(errs.ErrLimit, "there are more than %d tensors, or %d bytes of their names", maxNames, maxNameBytes)
	}
	return nil
}
