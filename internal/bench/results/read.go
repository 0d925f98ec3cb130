package results

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench/textfile"
)

const maxFileBytes = 64 << 20

// A table that was copied from a web page has spaces that do not break.
var plainSpace = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

var jsonStart = regexp.MustCompile(`^\s*[{[][\s{]*("|$)`)

// A Run is the rows of one file. A row that it has several times was measured several times.
type Run struct {
	name    string
	kind    *kind
	records []record
}

// Read takes what a benchmark printed as JSON or CSV, or a table with nixlbench's columns.
func Read(path string) (*Run, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	records, err := readRecords(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Run{path, kindOf(records[0]), records}, nil
}

func readRecords(r io.Reader) (records []record, err error) {
	text, err := io.ReadAll(io.LimitReader(textfile.Decode(r), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %s, which no results are", BytesText(maxFileBytes))
	}
	lines := strings.Split(plainSpace.Replace(string(text)), "\n")
	// The first line that begins results decides the format. Before it there may be a log or a title.
	for i, line := range lines {
		if jsonStart.MatchString(line) {
			records, err = readJSON(lines, i)
		} else if strings.Contains(line, nixlbenchHeading) {
			records, err = readNixlbench(lines)
		} else if separator := csvSeparator(line); separator != 0 {
			records, err = readCSV(lines, i, separator)
		} else {
			continue
		}
		break
	}
	if err == nil && len(records) == 0 {
		err = errors.New("it has no results: give the output of --format json or csv, or nixlbench's table")
	}
	return records, err
}

// readJSON takes objects one after another, or an array of them as jq makes.
func readJSON(lines []string, start int) (records []record, err error) {
	text := strings.Join(lines[start:], "\n")
	decoder := json.NewDecoder(strings.NewReader(text))
	for number, offset := start+1, 0; ; {
		next := len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], " \t\r\n"))
		number, offset = number+strings.Count(text[offset:next], "\n"), next
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, fmt.Errorf("line %d: it is not JSON: %w", number, err)
		}
		rows, isArray := value.([]any)
		if !isArray {
			rows = []any{value}
		}
		for _, row := range rows {
			r := record{}
			r.flatten("", row)
			records, err = appendChecked(records, r, number)
			if err != nil {
				return nil, err
			}
		}
	}
}

func (r record) flatten(name string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			r.flatten(strings.TrimPrefix(name+"."+key, "."), inner)
		}
	case float64:
		r[name] = strconv.FormatFloat(value, 'f', -1, 64)
	case string, bool:
		r[name] = fmt.Sprint(value)
	}
}

// appendChecked refuses a row that a comparison would misread.
func appendChecked(records []record, r record, line int) ([]record, error) {
	if err := r.check(); err != nil {
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	if len(records) > 0 && kindOf(r) != kindOf(records[0]) {
		return nil, fmt.Errorf("line %d: it measures %s, and the rows before it %s", line, kindOf(r).title, kindOf(records[0]).title)
	}
	return append(records, r), nil
}

func (r record) check() error {
	k := kindOf(r)
	for _, c := range append(slices.Clone(k.keys), k.metric) {
		if r[c.field] == "" {
			return fmt.Errorf("it has no %s", c.field)
		}
	}
	for _, key := range k.keys {
		r[key.field] = strings.TrimSuffix(r[key.field], ".0") // as pandas writes it
		if _, err := strconv.ParseUint(r[key.field], 10, 63); err != nil {
			return fmt.Errorf("%s is %.40q, and must be a whole number, in plain digits", key.field, r[key.field])
		}
	}
	for _, name := range figures {
		if value, err := strconv.ParseFloat(r[name], 64); r[name] != "" && (err != nil || !(value >= 0) || math.IsInf(value, 0)) {
			return fmt.Errorf("%s is %.40q, and must be a number such as 12.5", name, r[name])
		}
	}
	return nil
}
