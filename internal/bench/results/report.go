package results

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A Report gathers rows for a file: a page, or its first chart alone.
type Report struct {
	path, template string
	records        []record
}

var templateFor = map[string]string{".html": "page.html", ".htm": "page.html", ".svg": "picture.svg"}

// NewReport finds out now, and not after a long run, if the file cannot be written.
func NewReport(path string) (*Report, error) {
	r := &Report{path: path, template: templateFor[strings.ToLower(filepath.Ext(path))]}
	if r.template == "" {
		return nil, fmt.Errorf("--report is %q, and must end in .html, or in .svg for one chart", path)
	}
	return r, CheckWritable(path)
}

// CheckWritable is for the value of --report. It leaves any file that exists as it is.
func CheckWritable(path string) error {
	probe, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		// Under another name, since every rank of a job may be asking at once.
		probe, err = os.CreateTemp(filepath.Dir(path), ".ferry-report-")
		if err == nil {
			err = os.Remove(probe.Name())
		}
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("--report: cannot write %s: %w", path, failure.Err)
	}
	return errors.Join(err, probe.Close())
}

// Add takes a row, which is a struct. All are of one type.
func (r *Report) Add(row any) { r.records = append(r.records, recordOf(row)) }

// Save writes the file, unless this process has no rows.
func (r *Report) Save() error {
	if len(r.records) == 0 {
		return nil
	}
	p := newPage(r.records, time.Now())
	if len(p.Charts) == 0 && r.template == templateFor[".svg"] {
		return errors.New("--report: this run has no sizes to make a chart of; use .html")
	}
	var text bytes.Buffer
	if err := p.write(&text, r.template); err != nil {
		return err
	}
	return os.WriteFile(r.path, text.Bytes(), 0o666)
}
