package testkit

import (
	"bytes"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// Were content all zeros, most tests of copying would pass whatever was copied.
func TestContentRepeatsItsPeriod(t *testing.T) {
	for _, period := range [][]byte{{7}, []byte("odd"), Noise(1, noisePeriod)} {
		for _, size := range []int{0, 1, len(period), len(zeros) + 1, 5*noisePeriod + 2} {
			want := bytes.Repeat(period, size/len(period)+1)[:size]
			WantBytes(t, repeated(period, size), want)
			WantBytes(t, Clone(want), want)
		}
	}
	if bytes.Equal(Noise(1, 100), Noise(2, 100)) {
		t.Fatal("noise does not depend on its seed")
	}
}
