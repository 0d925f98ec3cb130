package gflags

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/textfile"
)

const maxFile = 1 << 20

// Load sets flags from the TOML file that one of them names, if it does. Its keys are their names, and those that
// the command line has set are left alone. It returns what it has set, as words of a command line.
func Load(flags *pflag.FlagSet, fileFlag string) (words []string, err error) {
	path := flags.Lookup(fileFlag).Value.String()
	if path == "" {
		return nil, nil
	}
	table, err := readTable(path)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", fileFlag, err)
	}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		flag := flags.Lookup(strings.ReplaceAll(key, "-", "_"))
		if _, isTable := table[key].(map[string]any); isTable {
			return nil, fmt.Errorf("%s: %q is a table, but every key must be at the top level", path, key)
		}
		if flag == nil || flag.Name == fileFlag || flag.Name == "help" {
			return nil, fmt.Errorf("%s: unknown key %q", path, key)
		}
		value, err := textOf(flag, table[key])
		if err == nil && !flag.Changed {
			err = flags.Set(flag.Name, value)
			words = append(words, "--"+flag.Name+"="+value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", path, key, err)
		}
	}
	return words, nil
}

func readTable(path string) (table map[string]any, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(textfile.Decode(file), maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is longer than %d bytes", path, maxFile)
	}
	err = toml.Unmarshal(text, &table)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		number, _ := syntax.Position()
		if lines := strings.Split(string(text), "\n"); number < 1 || number > len(lines) || IsSecret(lines[number-1]) {
			err = errors.New("it is not TOML, in which text has quotes around it")
		}
		return nil, fmt.Errorf("%s, line %d: %w", path, number, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return table, nil
}

// textOf returns a value as it would be on a command line.
func textOf(flag *pflag.Flag, value any) (string, error) {
	switch value := value.(type) {
	case string:
		return plain(flag, value), nil
	case int64:
		return plain(flag, strconv.FormatInt(value, 10)), nil
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case bool:
		if isSwitch(flag) {
			return strconv.FormatBool(value), nil
		}
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i], _ = item.(string)
		}
		if !slices.Contains(items, "") {
			return strings.Join(items, ","), nil
		}
	}
	return "", fmt.Errorf("its value must be of the type %s", flag.Value.Type())
}
