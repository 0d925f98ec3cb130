package cp_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/bucket"
	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// With a hierarchical namespace, a directory is a blob and a slash comes before every other character.
func TestAHierarchicalNamespaceIsListedInItsOwnOrder(t *testing.T) {
	pages := [][]string{{"d/", "d/a"}, {"d/b", "d.old/", "d.old/a"}, {"d.old/b", "d.txt"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.URL.Query().Get("marker"))
		text := "<EnumerationResults><Blobs>"
		for _, key := range pages[page] {
			name, isDir := strings.CutSuffix(key, "/")
			text += fmt.Sprintf("<Blob><Name>%s</Name><Properties><Content-Length>%d</Content-Length></Properties><Metadata><hdi_isfolder>%t</hdi_isfolder></Metadata></Blob>",
				name, map[bool]int{false: 1}[isDir], isDir)
		}
		text += "</Blobs>"
		if page+1 < len(pages) {
			text += fmt.Sprintf("<NextMarker>%d</NextMarker>", page+1)
		}
		_, _ = io.WriteString(w, text+"</EnumerationResults>")
	}))
	defer server.Close()
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "BlobEndpoint="+server.URL)
	t.Setenv("AZURE_CA_BUNDLE", "")

	var paths []string
	for e, err := range Closing(t, Must(bucket.NewAzure(nil, "box"))).List(Context(t), ".", true) {
		Check(t, err)
		paths = append(paths, e.Path)
	}
	slices.Sort(paths)
	if got := strings.Join(paths, " "); got != "d d.old d.old/a d.old/b d.txt d/a d/b" {
		t.Errorf("got %s", got)
	}
}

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
