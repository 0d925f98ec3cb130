package cp_test

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAnUploadToAzureIsResumed(t *testing.T) {
	const size, blockSize = tree.ResumeAbove + 1, 8 << 20
	var expired, overtaken atomic.Bool
	var blocks atomic.Int64
	direct := azuretest.New(t)
	store := direct.Behind(t, func(next http.Handler, w http.ResponseWriter, r *http.Request) {
		switch comp := r.Method + r.URL.Query().Get("comp"); {
		case comp == "PUTblock":
			blocks.Add(1)
		case comp == "PUTblocklist" && expired.Load():
			w.WriteHeader(http.StatusForbidden)
			return
		case comp == "PUTblocklist" && overtaken.Swap(false):
			w.Header().Set("X-Ms-Error-Code", "InvalidBlockList")
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
	for _, variable := range store.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	content := Noise(1, size)
	src := TempFile(t, "f", content)
	for _, c := range []struct {
		name            string
		meanwhile       func()
		blocks, resumed int64
	}{
		{"changed source", func() {
			content[0]++
			Check(t, os.WriteFile(src, content, 0o600))
		}, 1, size - blockSize},
		{"dropped blocks", func() { overtaken.Store(true) }, 9, 0},
	} {
		dst := "az://" + store.Container + "/" + c.name
		expired.Store(true)
		WantError(t, copyTo(t, src, dst), ferry.ErrDenied)
		expired.Store(false)
		blocks.Store(0)
		c.meanwhile()

		r := newTestCopy(t)
		Check(t, r.copyTo(src, dst))
		r.want(1, 0, c.resumed, 0)
		WantBytes(t, store.Get(c.name), content)
		if blocks.Load() != c.blocks {
			t.Errorf("%s: sent %d blocks", c.name, blocks.Load())
		}
	}
}
