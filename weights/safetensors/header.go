package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

const (
	// maxJSON is the format's limit on a header, and ours on an index.
	maxJSON = 100_000_000
	// maxEntry bounds what a header says of one tensor.
	maxEntry = 64 << 10
	// lengthSize is that of the header's length, with which a file starts.
	lengthSize = 8
)

// An entry is a tensor, and its bytes in a file.
type entry struct {
	shard.Tensor
	start, end int64
}

// lookalikes are the first bytes of what is often mistaken for a safetensors file. As a length, each is over maxJSON.
var lookalikes = map[string]string{
	"version":    "a Git LFS pointer, whose file git lfs pull fetches",
	"PK\x03\x04": "a zip file, as torch.save writes",
	"GGUF":       "a GGUF file",
	"<!DOCTYP":   "a web page",
}

// readHeader returns a file's tensors, in the order of their bytes.
func readHeader(file io.ReaderAt, size int64) ([]entry, error) {
	if size < lengthSize {
		return nil, malformed("it has %d bytes, too few for a safetensors file", size)
	}
	first, err := readAt(file, 0, lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(first)
	if length > maxJSON {
		for magic, what := range lookalikes {
			if bytes.HasPrefix(first, []byte(magic)) {
				return nil, malformed("it is not a safetensors file, but %s", what)
			}
		}
		return nil, malformed("it is not a safetensors file: its first bytes, %q, give a header of more than %d bytes", first, maxJSON)
	}
	data := lengthSize + int64(length)
	if data > size {
		return nil, malformed("it is cut short: the header ends at byte %d, and the file at %d", data, size)
	}
	text, err := readAt(file, lengthSize, int64(length))
	if err != nil {
		return nil, err
	}
	entries, err := parseHeader(text)
	if err != nil {
		return nil, malformed("the header is malformed: %w", err)
	}
	return entries, place(entries, data, size)
}

func readAt(file io.ReaderAt, off, n int64) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(io.NewSectionReader(file, off, n), b)
	return b, err
}

func malformed(format string, args ...any) error { return errs.New(errs.ErrRange, format, args...) }

func parseHeader(text []byte) (entries []entry, _ error) {
	err := eachMember(text, func(name string, value []byte) error {
		if name == "__metadata__" {
			if json.Unmarshal(value, new(map[string]string)) != nil {
				return errors.New("__metadata__ is not an object of strings")
			}
			return nil
		}
		e, err := parseEntry(name, value)
		if err != nil {
			return fmt.Errorf("tensor %.200q: %w", name, err)
		}
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

func parseEntry(name string, text []byte) (e entry, _ error) {
	if name == "" || len(name) > shard.MaxName {
		return e, fmt.Errorf("a name must have 1 to %d bytes", shard.MaxName)
	}
	if len(text) > maxEntry {
		return e, fmt.Errorf("its description is longer than %d bytes", maxEntry)
	}
	var offsets []int64
	err := eachMember(text, func(key string, value []byte) (err error) {
		switch key {
		case "dtype":
			// The dtypes that only torch has are in lower case.
			if json.Unmarshal(value, &e.DType) != nil || e.DType.Bits() == 0 || string(e.DType) != strings.ToUpper(string(e.DType)) {
				return fmt.Errorf("the dtype %s is not one of safetensors'", quoted(value))
			}
		case "shape":
			e.Shape, err = parseCounts(key, value)
		case "data_offsets":
			offsets, err = parseCounts(key, value)
		}
		return err
	})
	switch {
	case err != nil:
		return e, err
	case e.DType == "":
		return e, errors.New("it has no dtype")
	case e.Shape == nil:
		return e, errors.New("it has no shape")
	case len(offsets) != 2 || offsets[0] > offsets[1]:
		return e, errors.New("its data_offsets are not a start and an end")
	}
	e.Name, e.start, e.end = name, offsets[0], offsets[1]
	size, err := e.Size()
	if err == nil && size != e.end-e.start {
		err = fmt.Errorf("%s %v takes %d bytes, and its data_offsets give it %d", e.DType, e.Shape, size, e.end-e.start)
	}
	return e, err
}

func parseCounts(key string, text []byte) ([]int64, error) {
	var items []json.RawMessage
	if json.Unmarshal(text, &items) != nil || items == nil {
		return nil, fmt.Errorf("%q is %s, and must be an array", key, quoted(text))
	}
	counts := make([]int64, len(items))
	for i, item := range items {
		n, err := strconv.ParseUint(string(item), 10, 63)
		if err != nil {
			return nil, fmt.Errorf("%q has %s, which is no whole number from 0 to 2^63-1", key, quoted(item))
		}
		counts[i] = int64(n)
	}
	return counts, nil
}

// place sorts the entries and makes their offsets count from the start of the file. The format has them fill it exactly.
func place(entries []entry, data, size int64) error {
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) })
	var end int64
	for i := range entries {
		switch e := &entries[i]; {
		case e.start < end:
			return malformed("the bytes of tensors %q and %q overlap", entries[i-1].Name, e.Name)
		case e.start > end:
			return malformed("the %d bytes before tensor %q belong to none", e.start-end, e.Name)
		case e.end > size-data:
			return malformed("it is cut short: tensor %q ends %d bytes after the file's %d", e.Name, e.end-(size-data), size)
		default:
			end, e.start, e.end = e.end, data+e.start, data+e.end
		}
	}
	if data+end < size {
		return malformed("its last %d bytes belong to no tensor", size-data-end)
	}
	return nil
}

// eachMember calls use with each member of a JSON object. Unlike json.Unmarshal, it refuses a key that is repeated.
func eachMember(text []byte, use func(key string, value []byte) error) error {
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	if !json.Valid(text) {
		syntax, _ := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(any)))
		return fmt.Errorf("it is not JSON: %w, on line %d, at byte %d", syntax, 1+bytes.Count(text[:max(0, syntax.Offset-1)], []byte("\n")), syntax.Offset)
	}
	decoder, seen := json.NewDecoder(bytes.NewReader(text)), make(map[string]bool)
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return fmt.Errorf("%s is not an object", quoted(text))
	}
	for decoder.More() {
		var value json.RawMessage
		token, err := decoder.Token()
		if err := cmp.Or(err, decoder.Decode(&value)); err != nil {
			return err
		}
		key, _ := token.(string)
		if seen[key] {
			return fmt.Errorf("%.200q appears twice", key)
		}
		seen[key] = true
		if err := use(key, value); err != nil {
			return err
		}
	}
	return nil
}

// quoted returns the start of a JSON value, safe to print.
func quoted(value []byte) string { return fmt.Sprintf("%#.40q", bytes.TrimSpace(value)) }
