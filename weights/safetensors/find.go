package safetensors

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	fileSuffix  = ".safetensors"
	indexSuffix = ".safetensors.index.json"
)

// findFiles returns a checkpoint's files, each with the tensors that an index puts in it, or with nil if there is no index.
func findFiles(ctx context.Context, dir directory, name string) (map[string][]string, error) {
	names := []string{name}
	if name == "" {
		var err error
		names, err = choose(ctx, dir)
		if err != nil {
			return nil, inFile(dir.locate(""), err)
		}
	}
	files := make(map[string][]string)
	if !strings.HasSuffix(names[0], ".json") {
		for _, name := range names {
			files[name] = nil
		}
		return files, nil
	}
	index, err := dir.open(ctx, names[0])
	if err != nil {
		return nil, err
	}
	defer index.Close() //nolint:errcheck // it is only read
	files, err = parse(ctx, index, readIndex)
	return files, inFile(dir.locate(names[0]), err)
}

// choose returns the names of a directory's index, or else of its files.
func choose(ctx context.Context, dir directory) ([]string, error) {
	usual := []string{"model" + indexSuffix, "model" + fileSuffix}
	names, err := dir.list(ctx)
	if errors.Is(err, ferry.ErrDenied) { // a bucket may allow reading and not listing
		for _, name := range usual {
			if found, err := dir.open(ctx, name); err == nil {
				return []string{name}, found.Close()
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list it: %w", err)
	}
	for _, name := range usual {
		if slices.Contains(names, name) {
			return []string{name}, nil
		}
	}
	switch indexes, files := withSuffix(names, indexSuffix), withSuffix(names, fileSuffix); {
	case len(indexes) > 1:
		return nil, errs.New(errs.ErrRange, "it has several indexes, such as %q and %q: name one", indexes[0], indexes[1])
	case len(indexes) == 1:
		return indexes, nil
	case len(files) == 0:
		return nil, errs.New(errs.ErrNotFound, "it has no *%s or *%s", fileSuffix, indexSuffix)
	default:
		return files, checkNumbering(files)
	}
}

// withSuffix leaves out hidden files, such as the "._" twins that macOS makes.
func withSuffix(names []string, suffix string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasSuffix(name, suffix) || name[0] == '.' })
}

var numbered = regexp.MustCompile(`^(.*)-\d+-of-(\d+)\.safetensors$`)

// checkNumbering refuses a series such as model-00001-of-00003.safetensors that lacks a file, as after a download that was cut short.
func checkNumbering(files []string) error {
	counts := make(map[[2]string]int)
	for _, name := range files {
		if match := numbered.FindStringSubmatch(name); match != nil {
			counts[[2]string{match[1], match[2]}]++
		}
	}
	for series, count := range counts {
		if total, _ := strconv.Atoi(series[1]); count < total {
			return errs.New(errs.ErrNotFound, "it has only %d of the files %q", count, series[0]+"-*-of-"+series[1]+fileSuffix)
		}
	}
	return nil
}
