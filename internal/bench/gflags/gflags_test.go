package gflags

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// parse returns the flags that are set, or the error.
func parse(args ...string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Int64P("num_iter", "n", 0, "")
	flags.Bool("check", false, "")
	flags.String("name", "", "")
	flags.String("obj_secret_key", "", "")
	flags.String("config_file", "", "")
	SizeVar(flags, new(int64), "size", 0, "")
	args, excused, err := Respell(flags, args, false)
	if err == nil {
		err = flags.Parse(args)
	}
	if err == nil {
		_, err = Load(flags, "config_file")
	}
	if err != nil {
		return "error: " + err.Error()
	}
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Name != "config_file" {
			excused = append(excused, fmt.Sprint(flag.Name, "=", flag.Value))
		}
	})
	return strings.Join(excused, " ")
}

func wantParsed(t *testing.T, input, got, want string) {
	t.Helper()
	right := got == want
	if cause, fails := strings.CutPrefix(want, "error: "); fails {
		right = strings.HasPrefix(got, "error: ") && strings.Contains(got, cause) && !strings.Contains(got, "hush")
	}
	if !right {
		t.Errorf("%q gives %q, want %q", input, got, want)
	}
}

func TestEverySpelling(t *testing.T) {
	for want, lines := range map[string][]string{
		"num_iter=10": {
			"--num_iter 10", "--num_iter=10", "-num_iter 10", "-num_iter=10", "--num-iter 10", "--num_iter 010", "--num_iter 0xa",
			"--num_iter +10", "-n 10", "-n10", "--num_iter 3 --num_iter 10", "--num_iter 10 --",
		},
		"check=true":  {"--check", "-check", "--check=yes", "--check=T", "--check=1", "--check true", "--nocheck --check"},
		"check=false": {"--nocheck", "-nocheck", "--check=no", "--check=N", "--check=FALSE", "--check=0"},
		"name=-x":     {"--name -x"},
		"name=a=b":    {"-name=a=b"},
		"size=4096":   {"--size 4096", "--size 4KiB", "--size 4k", "--size 4.096KB", "--size 0x1000", "--size 04096", "--size 4096B"},

		"size=1073741824": {"--size 1G", "--size 1Gi", "--size 1024MiB"},
		"size=1500000000": {"--size 1.5GB"},
		"old check=true":  {"--old=1 --check --undefok=old,older"},

		"error: a size is a number":         {"--size 1,5G", "--size -1", "--size 4X", "--size="},
		"error: whole number":               {"--size 0.3K", "--size 9000000T"},
		"error: unknown flag: --num_itre":   {"--num_itre 5", "-num_itre=5", "--check --num_itre 5"},
		"error: unknown flag: --noname":     {"--noname"},
		"error: --num_iter needs a value":   {"--num_iter"},
		"error: --nocheck takes no value":   {"--nocheck=true"},
		"error: write --check=false":        {"--check false"},
		"error: invalid argument":           {"--check=maybe", "--num_iter 1K"},
		`error: "6" follows --num_iter`:     {"--num_iter 5 6"},
		"error: use --config_file":          {"--flagfile f", "-fromenv=a"},
		"error: unknown flag: --obj_secret": {"--obj_secret hush", "--obj_secret=hush"},
		"error: follows the value of":       {"--obj_secret_key= hush"},
		"error: --size needs a value":       {"--size --obj_secret_key=hush"},
	} {
		for _, line := range lines {
			wantParsed(t, line, parse(strings.Fields(line)...), want)
		}
	}
}

func TestFiles(t *testing.T) {
	const plain, set = "# A run\nnum_iter = 1_000\ncheck = true\nsize = \"4 KiB\"\nname = 'C:\\é'\n", `check=true name=C:\é num_iter=1000 size=4096`
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	path := filepath.Join(t.TempDir(), "run.toml")
	for text, want := range map[string]string{
		plain: set, windows: set, "\ufeff" + windows: set,
		Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)): set,

		"":                                  "",
		"size = 1e9\nname = ['a', 'b']":     "name=a,b size=1000000000",
		"num_itre = 5":                      `error: unknown key "num_itre"`,
		"config_file = 'other'":             `error: unknown key "config_file"`,
		"[run]\nnum_iter = 5":               "error: top level",
		"num_iter = 'many'":                 "error: num_iter",
		"num_iter = 1.5":                    "error: num_iter",
		"name = true":                       "error: name: its value must be of the type string",
		"check = true\nname = UCX":          "error: line 2",
		"check = true\ncheck = false":       "error: check",
		"\n\nobj_secret_key = 99_hush":      "error: line 3",
		"obj_secret_kye = 'hush'":           "error: obj_secret_kye",
		strings.Repeat("#", maxFile) + "\n": "error: is longer than",
	} {
		Check(t, os.WriteFile(path, []byte(text), 0o600))
		wantParsed(t, text[:min(len(text), 100)], parse("--config_file", path), want)
	}
	Check(t, os.WriteFile(path, []byte("num_iter = 1\ncheck = true\nname = 'a'"), 0o600))
	wantParsed(t, "the command line", parse("-num_iter", "2", "--nocheck", "--config_file", path), "check=false name=a num_iter=2")
}
