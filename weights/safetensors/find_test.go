package safetensors

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

const usualIndex = "model.safetensors.index.json"

func indexOf(tensor, file string) string { return fmt.Sprintf(`{"weight_map":{%q:%q}}`, tensor, file) }

func TestACheckpointIsFoundAlikeOnDiskAndInABucket(t *testing.T) {
	agent, server := newAgent(t), s3test.Fake(t, nil)
	utf16 := Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(indexOf("a", "f") + "\r\n"))
	for i, c := range []struct {
		files
		at, want string
		kind     error
	}{
		{files{"f.safetensors": holding("a"), "g.safetensors": holding("b")}, "/f.safetensors", "a", nil},
		{files{"f.safetensors": holding("a"), "g.safetensors": holding("b"), "._f.safetensors": "", "sub/h.safetensors": ""}, "", "a b", nil},
		{files{"model.safetensors": holding("a"), "adapter.safetensors": holding("b")}, "/", "a", nil},
		{files{usualIndex: indexOf("a", "./sub/f"), "sub/f": holding("a", "stale"), "model.safetensors": ""}, "", "a", nil},
		{files{"unet.safetensors.index.json": "\ufeff" + indexOf("a", "f"), "f": holding("a"), "g.safetensors": ""}, "", "a", nil},
		{files{"mine.json": utf16, "f": holding("a")}, "/mine.json", "a", nil},

		{files{"config.json": "{}"}, "", "it has no *.safetensors or", ferry.ErrNotFound},
		{files{"config.json": "{}"}, "/config.json", `config.json": bad range: the index is malformed: it has no weight_map`, ferry.ErrRange},
		{files{"f": ""}, "/g.safetensors", "g.safetensors", ferry.ErrNotFound},
		{files{"a.safetensors.index.json": "", "b.safetensors.index.json": ""}, "", "several indexes", ferry.ErrRange},
		{files{"f.safetensors": holding("a"), "g.safetensors": holding("a")}, "", `tensor "a" is in both`, ferry.ErrRange},
		{files{"m-00001-of-00002.safetensors": holding("a")}, "", `only 1 of the files "m-*-of-00002.safetensors"`, ferry.ErrNotFound},
		{files{usualIndex: indexOf("a", "gone.safetensors")}, "", "gone.safetensors", ferry.ErrNotFound},
		{files{usualIndex: indexOf("b", "f"), "f": holding("a")}, "", `/f": bad range: it has no tensor "b"`, ferry.ErrRange},
		{files{usualIndex: indexOf("a", "f"), "f": holding("a")[:20]}, "", `/f": bad range: it is cut short`, ferry.ErrRange},
		{files{usualIndex: "{\n\"weight_map\": {},\n}"}, "", "key string, on line 3, at byte 21", ferry.ErrRange},
		{files{usualIndex: `{"weight_map":{"a":"f","a":"g"}}`}, "", `weight_map: "a" appears twice`, ferry.ErrRange},
		{files{usualIndex: `{"weight_map":{"a":7}}`}, "", "tensor \"a\" has `7` for a file's name", ferry.ErrRange},
		{files{"m/" + usualIndex: indexOf("a", "sub/../../f"), "f": holding("a")}, "/m", "no file in the index's directory", ferry.ErrRange},
		{files{usualIndex: indexOf("a", "/f"), "f": holding("a")}, "", "no file in the index's directory", ferry.ErrRange},
	} {
		for name, content := range c.files {
			server.Put(fmt.Sprint(i, "/", name), []byte(content))
		}
		for _, dir := range []string{c.write(t), fmt.Sprint("s3://", server.Bucket, "/", i)} {
			names, err := namesAt(t, agent, dir+c.at, server.Config())
			if c.kind != nil {
				WantError(t, err, c.kind, c.want)
			} else if names != c.want {
				t.Errorf("%s has %q, want %q: %v", dir, names, c.want, err)
			}
		}
	}
}

func TestABucketNeedNotAllowListing(t *testing.T) {
	server := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("list-type") {
				http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	server.Put("model.safetensors", []byte(holding("a")))
	agent := newAgent(t)
	Check(t, ErrOf(namesAt(t, agent, "s3://"+server.Bucket, server.Config())))
	WantError(t, ErrOf(namesAt(t, agent, "s3://"+server.Bucket+"/other", server.Config())), ferry.ErrDenied, "/other/", "list it")
}

func TestOtherURLsAreRefusedAndNotQuoted(t *testing.T) {
	for _, url := range []string{"ferry://password@127.0.0.1:1/m", "s3://key:password@bucket/m", "s3:///m"} {
		_, err := namesAt(t, newAgent(t), url, s3.Config{})
		WantError(t, err, ferry.ErrRange, "s3://BUCKET/KEY")
		if strings.Contains(err.Error(), "password") {
			t.Fatal(err)
		}
	}
}

func TestOnlyTheLinksOfAHuggingFaceCacheLeadOutOfTheDirectory(t *testing.T) {
	const repository = "hub/models--org--name/"
	dir := files{
		"private.safetensors": holding("a"),
		"hub/blobs/ab/cd":     holding("a"),
		"current":             "-> " + repository + "snapshots/rev",

		repository + "blobs/1":                             indexOf("a", "f.safetensors"),
		repository + "blobs/2":                             holding("a"),
		repository + "blobs/3":                             "-> ../../blobs/ab/cd",
		repository + "snapshots/rev/" + usualIndex:         "-> ../../blobs/1",
		repository + "snapshots/rev/f.safetensors":         "-> ../../blobs/2",
		repository + "snapshots/rev/vae/model.safetensors": "-> ../../../blobs/3",
		repository + "snapshots/bad/model.safetensors":     "-> ../../../../private.safetensors",

		"inside/model.safetensors": "-> data/f",
		"inside/data/f":            holding("a"),
		"file/" + usualIndex:       indexOf("a", "f"),
		"file/f":                   "-> ../private.safetensors",
		"parent/" + usualIndex:     indexOf("a", "up/private.safetensors"),
		"parent/up":                "-> ..",
	}.write(t)
	agent := newAgent(t)
	t.Chdir(dir + "/current")
	for _, at := range []string{".", usualIndex, "vae", dir + "/current/" + usualIndex, dir + "/inside", dir + "/file/f"} {
		Check(t, ErrOf(namesAt(t, agent, at, s3.Config{})))
	}
	for _, at := range []string{"../bad", dir + "/file", dir + "/parent/" + usualIndex} {
		WantError(t, ErrOf(namesAt(t, agent, at, s3.Config{})), ferry.ErrDenied, "leads out of the checkpoint's directory")
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(string(Must(os.ReadFile("testdata/" + usualIndex))))
	f.Add(indexOf("a", "b/../../c"))
	f.Add(indexOf("a", "./b//c"))
	f.Fuzz(func(t *testing.T, text string) {
		byFile, err := readIndex(strings.NewReader(text), int64(len(text)))
		if err != nil {
			WantError(t, err, ferry.ErrRange)
			WantPlainText(t, err)
		}
		for name := range byFile {
			if !filepath.IsLocal(name) {
				t.Fatalf("%q was accepted", name)
			}
		}
	})
}
