package main

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestARealStoreKeepsATree(t *testing.T) {
	t.Parallel()
	store, original, back := s3test.Real(t), awkwardTree(t, "\x1b[31m"), treetest.Write(t, nil)
	sh, top := terminal{t, original, store.Env()}, "s3://"+store.Bucket+"/"
	Check(t, syscall.Mkfifo(original+"/a/fifo", 0o600))
	sh.fails("FIFO", "cp", "-r", "a", top+"x/y")
	Check(t, os.Remove(original+"/a/fifo"))
	wantText(t, sh.succeeds("cp", "-r", "a", top+"x/y"), "Copied 0 files")
	wantText(t, sh.succeeds("ls", top+"x/y"), "hollow/", "link -> large")
	sh.succeeds("cp", "-r", top+"x/y", back+"/a")
	wantSameTree(t, back, original)

	sh.fails("no such bucket", "ls", "s3://absent")
	sh.env = append(sh.env, "AWS_SECRET_ACCESS_KEY=wrong")
	sh.fails("credentials", "cp", "a/-n", top+"new")
}

func TestARealStoreLosesNoObjectToANameOrADirectory(t *testing.T) {
	t.Parallel()
	store := s3test.Real(t)
	store.Put("victim", []byte("kept"))
	store.Put("dst/n", []byte("kept"))
	sh := terminal{t, treetest.Write(t, treetest.Files{`a/..\victim`: "lost", "a/n/deep/f": "f"}), store.Env()}
	wantText(t, sh.fails("backslash", "cp", "-r", "a/.", "s3://"+store.Bucket+"/dst/"), `"dst/n" is an object`)
	WantBytes(t, append(store.Get("victim"), store.Get("dst/n")...), []byte("keptkept"))
}

func TestPrefixesAreDirectories(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, nil)
	store.Put("theirs/deep/object", []byte("theirs"))
	sh := terminal{t, treetest.Write(t, treetest.Files{"f": "f", "g": "g", "a/x": "x"}), store.Env()}
	for _, line := range []string{"f s3://bucket/no/parent", "f g s3://bucket/new/", "f s3://bucket/theirs", "-r a s3://bucket/theirs", "-r a s3://bucket/copy/"} {
		sh.succeeds(strings.Fields("cp " + line)...)
	}
	sh.fails("several sources", "cp", "f", "g", "s3://bucket/absent")
	sh.fails("no such object", "cp", "s3://bucket/their", "new")
	sh.fails("not a directory", "cp", "f", "s3://bucket/new/f/")
	sh.fails("into itself", "cp", "-r", "s3://bucket/theirs", "s3://bucket/theirs/deep/er/still")
	sh.fails("same file", "cp", "s3://bucket/new/f", "s3://bucket/new")

	sh.succeeds("cp", "-r", "s3://bucket", "back")
	treetest.Want(t, treetest.Read(t, sh.dir+"/back"), treetest.Files{
		"no/parent": "f", "new/f": "f", "new/g": "g", "theirs/f": "f", "theirs/a/x": "x", "theirs/deep/object": "theirs", "copy/x": "x",
	})
	wantText(t, sh.succeeds("cp", "s3://bucket/theirs/deep/object", "back/theirs/deep"), "skipped 1")

	info := Must(os.Stat(sh.dir + "/f"))
	got := Must(store.Client.HeadObject(Context(t), &awss3.HeadObjectInput{Bucket: &store.Bucket, Key: new("new/f")})).Metadata
	treetest.Want(t, got, treetest.Files{
		"ferry-mode": fmt.Sprintf("%04o", info.Mode().Perm()), "ferry-mtime": info.ModTime().UTC().Format("2006-01-02T15:04:05.999999999Z"),
	})
}

func TestAStoresRefusalsNameTheirCause(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("Authorization"), s3test.AccessKey) {
				next.ServeHTTP(w, r)
			} else {
				http.Error(w, "<Error><Code>InvalidAccessKeyId</Code></Error>", http.StatusForbidden)
			}
		})
	})
	long := "a/" + strings.Repeat(strings.Repeat("n", 200)+"/", 3)
	sh := terminal{t, treetest.Write(t, treetest.Files{"f": "f", long + "f": "f"}), store.Env()}
	sh.fails("not UTF-8", "cp", "f", "s3://bucket/\xff")
	sh.fails("more than 1024", "cp", "-r", "a", "s3://bucket/"+long)
	sh.fails(`".."`, "cp", "f", "s3://bucket/a/../f")
	for _, args := range [][]string{{"ls", "s3://absent"}, {"cp", "f", "s3://absent/f"}, {"cp", "s3://absent/f", "f"}} {
		sh.fails("no such bucket", args...)
		terminal{t, sh.dir, append(store.Env(), "AWS_ACCESS_KEY_ID=wrong")}.fails("wrong credentials", args...)
	}
}

func TestKeysCannotLeadOutOfTheDestination(t *testing.T) {
	t.Parallel()
	keys := []string{"a/../../x", "/x", "../x", "a//x", "./x", "a/%00", "odd+%1B%2B"}
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("encoding-type") != "url" {
				next.ServeHTTP(w, r)
				return
			}
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>false</IsTruncated><EncodingType>url</EncodingType><Contents><Key>%s</Key><Size>3</Size></Contents></ListBucketResult>",
				strings.Join(keys, "</Key><Size>3</Size></Contents><Contents><Key>"))
		})
	})
	store.Put("odd \x1b+", []byte("odd"))
	sh := terminal{t, treetest.Write(t, treetest.Files{"deep/dst/": ""}), store.Env()}
	wantText(t, sh.fails("not a path", "cp", "-r", "s3://bucket", "deep/dst"), "6 failed")
	treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"deep/dst/odd \x1b+": "odd"})
}

func TestTheSameCommandGivesTheSameTree(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, nil)
	store.Put("theirs/x", []byte("theirs"))
	for run := range 3 { // each from another directory, as a job's next run may be
		sh := terminal{t, treetest.Write(t, treetest.Files{"a/x": fmt.Sprint(run), "a/a/y": "y", "b/x": "b"}), store.Env()}
		for _, line := range []string{"a s3://bucket/run-17/", "b s3://bucket/run-17/", "a s3://bucket/bare", "a s3://bucket/theirs/", "a s3://bucket"} {
			sh.succeeds(strings.Fields("cp -r " + line)...)
		}
		sh.succeeds("cp", "-r", "s3://bucket", "back")
		want := treetest.Files{"theirs/x": "theirs", "run-17/b/x": "b"}
		for _, dir := range []string{"run-17", "bare", "theirs/a", "a"} {
			want[dir+"/x"], want[dir+"/a/y"] = fmt.Sprint(run), "y"
		}
		treetest.Want(t, treetest.Read(t, sh.dir+"/back"), want)
	}
}

func TestTheRightToPutIsEnough(t *testing.T) {
	t.Parallel()
	var open atomic.Bool
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if open.Load() || r.Method == http.MethodPut || r.Method == http.MethodPost {
				next.ServeHTTP(w, r)
			} else {
				http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
			}
		})
	})
	files := treetest.Files{"a/f": "f", "a/empty": "", "a/large": string(Noise(1, 8<<20+1))}
	sh := terminal{t, treetest.Write(t, files), store.Env()}
	for _, line := range []string{"a/f s3://bucket", "a/f s3://bucket/deep/key", "a/f a/empty s3://bucket/dir/", "-r a/. s3://bucket/a"} {
		sh.succeeds(strings.Fields("cp " + line)...)
	}
	sh.fails(`copy "a/."`, "cp", "-r", "a", "s3://bucket/unknown/")

	open.Store(true)
	sh.succeeds("cp", "-r", "s3://bucket", "back")
	maps.Copy(files, treetest.Files{"f": "f", "deep/key": "f", "dir/f": "f", "dir/empty": ""})
	treetest.Want(t, treetest.Read(t, sh.dir+"/back"), treetest.Read(t, treetest.Write(t, files)))
}

func TestAPublicBucketInAnotherRegionIsRead(t *testing.T) {
	t.Parallel()
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPut && strings.Contains(r.Header.Get("Authorization"), "/us-east-1/") {
				w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				http.Error(w, "<Error><Code>PermanentRedirect</Code></Error>", http.StatusMovedPermanently)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	})
	store.Put("dir/f", []byte("f"))
	for _, keys := range [][]string{nil, {"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}} {
		sh := terminal{t, t.TempDir(), append(store.Env(), keys...)}
		wantText(t, sh.succeeds("ls", "s3://bucket/dir/"), " f\n")
		sh.succeeds("cp", "s3://bucket/dir/f", ".")
		sh.succeeds("cp", "-r", "s3://bucket/dir", ".")
		treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"f": "f", "dir/f": "f"})
	}
}

// withoutField is a store whose answers to one method lack a header, or an element of XML.
func withoutField(t *testing.T, method, field string) *s3test.Server {
	element := regexp.MustCompile(`<` + field + `>[^<]*</` + field + `>`)
	return s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != method {
				next.ServeHTTP(w, r)
				return
			}
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			answer.Header().Del(field)
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = w.Write(element.ReplaceAll(answer.Body.Bytes(), nil))
		})
	})
}

func TestAMissingFieldIsNotZero(t *testing.T) {
	t.Parallel()
	for field, method := range map[string]string{"Content-Length": "HEAD", "Size": "GET", "Key": "GET", "IsTruncated": "GET"} {
		store := withoutField(t, method, field)
		store.Put("f", []byte("new"))
		sh := terminal{t, treetest.Write(t, treetest.Files{"f": "old"}), store.Env()}
		sh.fails(field, "cp", "-r", "s3://bucket", ".")
		sh.fails(field, "ls", "s3://bucket")
		if method == "HEAD" {
			sh.fails(field, "cp", "s3://bucket/f", "f")
		}
		treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"f": "old"})
	}

	store := withoutField(t, "HEAD", "Last-Modified")
	for _, content := range []string{"one", "two"} {
		store.Put("f", []byte(content))
		terminal{t, t.TempDir(), store.Env()}.succeeds("cp", "s3://bucket/f", "s3://bucket/copy")
		WantBytes(t, store.Get("copy"), []byte(content))
	}
}
