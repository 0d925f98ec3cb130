package results

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// formulaStarts are the characters that make a spreadsheet evaluate a cell.
const formulaStarts = "=+-@\t\r\n"

// CSV returns a function that writes rows, which are structs of one type. A heading comes before the first.
func CSV(out io.Writer) func(row any) error {
	writer, begun := csv.NewWriter(out), false
	return func(row any) error {
		var names, cells []string
		for _, f := range fieldsOf(row) {
			if f.isText && looksLikeFormula(f.value) {
				f.value = "'" + f.value
			}
			names, cells = append(names, f.name), append(cells, f.value)
		}
		if begun {
			return writer.WriteAll([][]string{cells})
		}
		begun = true
		return writer.WriteAll([][]string{names, cells})
	}
}

func looksLikeFormula(text string) bool {
	return strings.IndexAny(strings.TrimLeft(text, " '"), formulaStarts) == 0
}

// csvSeparator returns the one that makes a line a heading of ours, or zero. Spreadsheets in much of the
// world save with semicolons.
func csvSeparator(line string) rune {
	for _, separator := range ",;\t" {
		names := csvNames(strings.Split(strings.ReplaceAll(line, `"`, ""), string(separator)))
		if slices.Contains(names, "gbps") || slices.Contains(names, "latency_us") {
			return separator
		}
	}
	return 0
}

func csvNames(cells []string) (names []string) {
	for _, name := range cells {
		names = append(names, strings.ToLower(strings.TrimSpace(name)))
	}
	return names
}

// readCSV takes lines from a heading on. Another heading may follow, where runs were appended to one file.
func readCSV(lines []string, start int, separator rune) (records []record, err error) {
	// The blank lines keep the reader's line numbers true.
	reader := csv.NewReader(strings.NewReader(strings.Repeat("\n", start) + strings.Join(lines[start:], "\n")))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	var names []string
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		number, _ := reader.FieldPos(0)
		switch {
		case strings.TrimSpace(strings.Join(cells, "")) == "":
			continue
		case csvSeparator(lines[number-1]) == separator:
			names = csvNames(cells)
			continue
		case len(cells) != len(names):
			return nil, fmt.Errorf("line %d: it has %d cells, and the heading has %d", number, len(cells), len(names))
		}
		r := record{}
		for i, name := range names {
			r[name] = strings.TrimSpace(cells[i])
			if looksLikeFormula(r[name]) {
				r[name] = strings.TrimPrefix(r[name], "'")
			}
			if separator == ';' && slices.Contains(figures, name) {
				r[name] = strings.Replace(r[name], ",", ".", 1)
			}
		}
		records, err = appendChecked(records, r, number)
		if err != nil {
			return nil, err
		}
	}
}
