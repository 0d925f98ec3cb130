// Package results writes the benchmarks' rows as CSV and as a page, reads them back, and compares runs.
// It knows rows only by the JSON names of their fields, which are the public format. docs/reference/bench.md
// describes all of it.
package results

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// A record is one row of any benchmark. A field of a nested object is named like "machine.cpu".
type record map[string]string

// number returns zero for a field that is absent.
func (r record) number(name string) float64 {
	value, _ := strconv.ParseFloat(r[name], 64)
	return value
}

// A field is empty where JSON would leave it out.
type field struct {
	name, value string
	isText      bool
}

// fieldsOf returns every field of a struct, in order.
func fieldsOf(row any) []field { return appendFields(nil, "", reflect.ValueOf(row)) }

func appendFields(fields []field, prefix string, row reflect.Value) []field {
	for declared, value := range row.Fields() {
		name, option, _ := strings.Cut(declared.Tag.Get("json"), ",")
		switch {
		case name == "" || name == "-":
		case value.Kind() == reflect.Struct:
			fields = appendFields(fields, prefix+name+".", value)
		case option != "" && value.IsZero():
			fields = append(fields, field{name: prefix + name})
		default:
			fields = append(fields, field{prefix + name, cell(value), value.Kind() == reflect.String})
		}
	}
	return fields
}

func cell(value reflect.Value) string {
	value = reflect.Indirect(value)
	switch value.Kind() {
	case reflect.Float64:
		return strconv.FormatFloat(value.Float(), 'f', -1, 64)
	case reflect.Slice:
		items := make([]string, value.Len())
		for i := range items {
			items[i] = cell(value.Index(i))
		}
		return strings.Join(items, " ")
	}
	return fmt.Sprint(value)
}

func recordOf(row any) record {
	r := record{}
	for _, f := range fieldsOf(row) {
		r[f.name] = f.value
	}
	return r
}
