package etcd

import (
	"reflect"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/conn/directory"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const sample = `{"version":1,"addresses":["a:1","[::1]:2"],"run":"01020000000000000000000000000000","stamp":3}`

func decodeText(text string) (directory.Entry, error) {
	return decode(directory.Agents, "name", []byte(text))
}

func TestTheEntryFormat(t *testing.T) {
	e := directory.Entry{Kind: directory.Agents, Name: "name", Addresses: []string{"a:1", "[::1]:2"}, Instance: wire.InstanceID{1, 2}}
	if got := encode(e, 3); got != sample {
		t.Errorf("got %s", got)
	}
	if got := Must(decodeText(strings.Replace(sample, "{", `{"new":[{}],`, 1))); !reflect.DeepEqual(got, e) {
		t.Errorf("with an unknown field, got %v", got)
	}
	for _, damage := range [][3]string{
		{`1,"addresses":[`, `2,"addresses":7,"x":[`, "format version 2"},
		{`"version":1,`, ``, "not JSON in Ferry's format"},
		{`}`, ``, "not JSON in Ferry's format"},
		{`0102`, `01`, "no instance"},
		{`"stamp"`, `"key":"AAAA","stamp"`, "key"},
		{`"stamp"`, `"key":"","stamp"`, "key"},
		{`"a:1","[::1]:2"`, ``, "addresses"},
		{`a:1`, `a`, "addresses"},
		{`a:1`, `\u001b:1`, "addresses"},
		{`{`, strings.Repeat(" ", maxValue) + "{", "over the limit"},
	} {
		WantError(t, ErrOf(decodeText(strings.Replace(sample, damage[0], damage[1], 1))), nil, damage[2])
	}
}

func FuzzEntry(f *testing.F) {
	f.Add(sample)
	f.Add(encode(directory.Entry{Addresses: []string{"a:1"}, Key: Noise(1, 32)}, 1))
	f.Fuzz(func(t *testing.T, text string) {
		e, err := decodeText(text)
		if err != nil {
			WantPlainText(t, err)
		} else if again := encode(e, 1); len(again) <= maxValue && !reflect.DeepEqual(Must(decodeText(again)), e) {
			t.Fatalf("%s does not survive being written again", text)
		}
	})
}
