package verbs

import (
	"os"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTrafficClass(t *testing.T) {
	directory := t.TempDir()
	Check(t, os.MkdirAll(directory+"/tc/2", 0o700))
	Check(t, os.WriteFile(directory+"/tc/2/traffic_class", []byte("Global tclass=160\n"), 0o600))
	for _, c := range []struct {
		kind    gidKind
		number  uint8
		options Options
		want    uint8
	}{
		{roceV2, 1, Options{}, 106},
		{roceV2, 2, Options{}, 160},
		{roceV2, 2, Options{TrafficClass: 41}, 41},
		{roceV2, 2, Options{BestEffort: true}, 0},
		{roceV1, 1, Options{}, 0},
		{infiniBand, 2, Options{}, 0},
	} {
		if got := (port{number: c.number, gid: gid{kind: c.kind}}).trafficClass(c.options, directory); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
