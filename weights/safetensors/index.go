package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// maxFiles is the most that one checkpoint has.
const maxFiles = 16384

// readIndex returns the names of the tensors that an index puts in each file.
func readIndex(file io.ReaderAt, size int64) (map[string][]string, error) {
	if size > maxJSON {
		return nil, errs.New(errs.ErrLimit, "it has %d bytes, and an index may have %d", size, maxJSON)
	}
	text, err := readAt(file, 0, size)
	if err != nil {
		return nil, err
	}
	// People edit indexes, and some editors save a byte order mark or UTF-16.
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, malformed("the index is malformed: %w", err)
	}
	byFile, err := parseIndex(text)
	if err != nil {
		return nil, malformed("the index is malformed: %w", err)
	}
	return byFile, nil
}

func parseIndex(text []byte) (map[string][]string, error) {
	byFile := make(map[string][]string)
	add := func(tensor string, value []byte) error {
		var name string
		if json.Unmarshal(value, &name) != nil || name == "" {
			return fmt.Errorf("tensor %.200q has %s for a file's name", tensor, quoted(value))
		}
		file := path.Clean(name)
		if !fs.ValidPath(file) || file == "." || strings.ContainsFunc(file, func(r rune) bool { return r < ' ' }) {
			return fmt.Errorf("tensor %.200q is in %.200q, which is no file in the index's directory", tensor, name)
		}
		byFile[file] = append(byFile[file], tensor)
		return nil
	}
	err := eachMember(text, func(key string, value []byte) error {
		if key != "weight_map" {
			return nil
		}
		if err := eachMember(value, add); err != nil {
			return fmt.Errorf("weight_map: %w", err)
		}
		return nil
	})
	if err == nil && len(byFile) == 0 {
		err = errors.New("it has no weight_map, or an empty one")
	}
	return byFile, err
}
