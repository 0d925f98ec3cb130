// Package gflags lets a pflag set take what nixlbench takes: every spelling of Google's gflags, and a TOML file.
// Its errors quote no value that may be a secret.
package gflags

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// IsSecret reports whether text has the name of a flag whose value must not be shown.
var IsSecret = regexp.MustCompile(`(?i)[_-](key|token)\b|secret|connection.string`).MatchString

// Respell turns a command line in gflags' spellings into one in pflag's, with a word for each flag. It also
// returns the unknown flags that --undefok excuses. Operands are left as they are if the command takes any.
func Respell(flags *pflag.FlagSet, args []string, takesOperands bool) (respelt, excused []string, err error) {
	var unknown, excusable []string
	var previous *pflag.Flag
	for i := 0; i < len(args); i++ {
		word := args[i]
		if word == "--" && (takesOperands || i+1 == len(args)) {
			respelt = append(respelt, args[i:]...)
			break
		}
		if len(word) < 2 || word[0] != '-' || word == "--" {
			if takesOperands {
				respelt = append(respelt, word)
			} else if err := checkStray(word, previous); err != nil && (previous != nil || unknown == nil) {
				return nil, nil, err
			}
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(word[1:], "-"), "=")
		name = strings.ReplaceAll(name, "-", "_")
		flag, implied := lookUp(flags, name)
		previous = flag
		if flag == nil && name != "undefok" {
			switch {
			case name == "flagfile", name == "fromenv", name == "tryfromenv":
				return nil, nil, fmt.Errorf("--%s is refused, as by nixlbench: use --config_file", name)
			case len(name) > 1 && flags.ShorthandLookup(name[:1]) != nil && isNumber(name[1:]): // as in -n4
				respelt = append(respelt, word)
			default:
				name, _, _ = strings.Cut(name, " ") // a value that was quoted with its flag
				unknown = append(unknown, name)
			}
			continue
		}
		switch {
		case implied == "false" && hasValue:
			return nil, nil, fmt.Errorf("--%s takes no value", name)
		case hasValue:
		case implied != "":
			value = implied
		case i+1 == len(args):
			return nil, nil, fmt.Errorf("--%s needs a value", name)
		default:
			i++
			value = args[i]
		}
		if flag == nil {
			excusable = append(excusable, strings.Split(value, ",")...)
			continue
		}
		if !IsSecret(flag.Name) && strings.HasPrefix(value, "-") && IsSecret(value) {
			return nil, nil, fmt.Errorf("--%s needs a value", name) // or it would take, and might show, the next flag
		}
		respelt = append(respelt, "--"+flag.Name+"="+plain(flag, value))
	}
	for _, name := range unknown {
		if !slices.Contains(excusable, name) && !slices.Contains(excusable, strings.TrimPrefix(name, "no")) {
			return nil, nil, fmt.Errorf("unknown flag: --%s", name)
		}
	}
	return respelt, unknown, nil
}

var isNumber = regexp.MustCompile(`^\d+$`).MatchString

// lookUp returns a flag, and the value that its name implies if it is a switch.
func lookUp(flags *pflag.FlagSet, name string) (flag *pflag.Flag, implied string) {
	if name == "helpfull" || name == "helpshort" { //nolint:misspell // gflags' own
		name = "help"
	}
	flag = flags.Lookup(name)
	if flag == nil && len(name) == 1 {
		flag = flags.ShorthandLookup(name)
	}
	if flag != nil {
		return flag, flag.NoOptDefVal
	}
	if negated, ok := strings.CutPrefix(name, "no"); ok {
		flag = flags.Lookup(negated)
		if flag != nil && isSwitch(flag) {
			return flag, "false"
		}
	}
	return nil, ""
}

func isSwitch(flag *pflag.Flag) bool { return flag.Value.Type() == "bool" }

// checkStray looks at a word that is no flag and no flag's value. gflags ignores them all, so that "--switch false"
// turns it on.
func checkStray(word string, after *pflag.Flag) error {
	switch {
	case after == nil:
		return errors.New("the command line begins with a word that is not a flag")
	case isSwitch(after) && plain(after, word) == "true":
		return nil
	case isSwitch(after) && plain(after, word) == "false":
		return fmt.Errorf("--%[1]s %[2]s would turn it on in nixlbench: write --%[1]s=%[2]s or --no%[1]s", after.Name, word)
	case IsSecret(after.Name):
		return fmt.Errorf("a word that is not a flag follows the value of --%s", after.Name)
	}
	return fmt.Errorf("%q follows --%s, and is not a flag", word, after.Name)
}

var leadingZeros = regexp.MustCompile(`^0+(\d+)$`)

// plain returns a value as pflag must be given it to read what gflags would.
func plain(flag *pflag.Flag, value string) string {
	switch word := strings.ToLower(value); {
	case isSwitch(flag) && slices.Contains([]string{"1", "t", "true", "y", "yes"}, word):
		return "true"
	case isSwitch(flag) && slices.Contains([]string{"0", "f", "false", "n", "no"}, word):
		return "false"
	case strings.Contains(flag.Value.Type(), "int"):
		return leadingZeros.ReplaceAllString(strings.TrimPrefix(strings.TrimSpace(value), "+"), "$1") // never octal
	}
	return value
}
