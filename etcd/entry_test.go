package etcd

import (
	"encoding/base64"
	"encoding/hex"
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

// These keys and values were read from an etcd to which agents of commit 9cbd6b7 had published. They must never change.
func TestEntriesOfAnEarlierReleaseStillRead(t *testing.T) {
	entry := func(kind directory.Kind, name, instance, key string, addresses ...string) directory.Entry {
		e := directory.Entry{Kind: kind, Name: name, Addresses: addresses, Instance: wire.InstanceID(Must(hex.DecodeString(instance)))}
		if key != "" {
			e.Key = Must(base64.StdEncoding.DecodeString(key))
		}
		return e
	}
	s := &store{config: Config{Prefix: defaultPrefix}}
	for _, c := range []struct {
		key, value string
		want       directory.Entry
	}{
		{
			"/ferry/agents/open",
			`{"version":1,"addresses":["127.0.0.1:39255"],"run":"a677689de5138f64e6f73a7a26da602f","key":"ZzIwlJ76UkQR1uilAHpzC7IPGddoHGaZn8dIPINf/bQ=","stamp":1}`,
			entry(directory.Agents, "open", "a677689de5138f64e6f73a7a26da602f", "ZzIwlJ76UkQR1uilAHpzC7IPGddoHGaZn8dIPINf/bQ=", "127.0.0.1:39255"),
		},
		{
			"/ferry/agents/secret", // after one liveness check
			`{"version":1,"addresses":["localhost:45147","[::1]:7000"],"run":"5522202a14fb00bbc9f85c17087bbac2","stamp":3}`,
			entry(directory.Agents, "secret", "5522202a14fb00bbc9f85c17087bbac2", "", "localhost:45147", "[::1]:7000"),
		},
		{
			"/ferry/groups/job",
			`{"version":1,"addresses":["192.0.2.2:41517","[fd00::2]:41517","127.0.0.1:41517"],"run":"95c37d876085b14db1ec04e2b4ae046b","key":"3Lh8PIHSLDS6+A2G/oJHauzrWpUnuMWsv998B4ctHO8=","stamp":1}`,
			entry(directory.Groups, "job", "95c37d876085b14db1ec04e2b4ae046b", "3Lh8PIHSLDS6+A2G/oJHauzrWpUnuMWsv998B4ctHO8=", "192.0.2.2:41517", "[fd00::2]:41517", "127.0.0.1:41517"),
		},
	} {
		got, err := decode(c.want.Kind, c.want.Name, []byte(c.value))
		if key := s.key(c.want.Kind, c.want.Name); key != c.key || err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s is looked for at %s, and reads as %+v with error %v", c.key, key, got, err)
		}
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
