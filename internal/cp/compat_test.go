package cp_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
	"github.com/ferry-xfer/ferry/store/s3"
)

// oldWrites has the PUTs and POSTs that commit 9cbd6b7 sent, with their metadata and content types: two objects from
// store/s3 under "store/", and a directory from "ferry cp -r" under "cp/". Never record it again from later code.
const oldWrites = "testdata/writes-9cbd6b7.jsonl"

// pattern is what those objects hold. The recording gives each body as a range of it.
func pattern(size int) []byte {
	period := make([]byte, 251)
	for i := range period {
		period[i] = byte(i)
	}
	return bytes.Repeat(period, size/len(period)+1)[:size]
}

func replayOldWrites(t *testing.T) *s3test.Server {
	server, client := s3test.Fake(t, nil), http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for line := range bytes.Lines(Must(os.ReadFile(oldWrites))) {
		var write struct {
			Method, URL, Body string
			Header            map[string]string
			From, Size        int
		}
		Check(t, json.Unmarshal(line, &write))
		body := slices.Concat(pattern(write.From + write.Size)[write.From:], []byte(write.Body))
		request := Must(http.NewRequestWithContext(Context(t), write.Method, server.Endpoint+write.URL, bytes.NewReader(body)))
		for name, value := range write.Header {
			request.Header.Set(name, value)
		}
		response, err := client.Do(request)
		Check(t, err)
		Check(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Fatalf("%s %s: %s", write.Method, write.URL, response.Status)
		}
	}
	return server
}

func TestObjectsThatAnEarlierVersionWroteAreReadWhole(t *testing.T) {
	server := replayOldWrites(t)

	agent := Closing(t, Must(ferry.NewAgent("reader", ferry.Config{})))
	config := server.Config()
	config.PartSize = 5 << 20 // so that the larger is read in two
	bucket := Closing(t, Must(s3.NewBucket(Context(t), server.Bucket, config)))
	for key, size := range map[string]int{"store/small": 1000, "store/parts": 5<<20 + 1000} {
		object, memory := Must(bucket.Open(Context(t), key)), make([]byte, size)
		Check(t, agent.Copy(Context(t), Must(agent.Register(memory)).All(), Must(agent.Attach(object)).All(), ferry.CopyOptions{}))
		WantBytes(t, memory, pattern(size))
		if got := object.Metadata(); !maps.Equal(got, map[string]string{"model": "llama"}) {
			t.Errorf("%s has the metadata %v", key, got)
		}
	}

	server.Setenv(t)
	dst := treetest.Write(t, nil)
	Check(t, copyTo(t, "s3://bucket/cp", dst))
	treetest.Want(t, treetest.Read(t, dst+"/cp"), treetest.Read(t, treetest.Write(t, treetest.Files{
		"small é": string(pattern(1000)), "parts": string(pattern(8<<20 + 1000)), "empty": "", "link": "-> small é", "sticky/": "",
	})))
	attributes := make(treetest.Files)
	for name, mode := range map[string]fs.FileMode{
		"cp": fs.ModeDir | 0o750, "cp/sticky": fs.ModeDir | fs.ModeSticky | 0o777, "cp/small é": 0o640, "cp/parts": 0o755, "cp/empty": 0o400,
	} {
		attributes[name] = fmt.Sprint(mode, " 1700000000123456789")
	}
	treetest.Want(t, treetest.Attributes(t, dst), attributes)

	// They also count as up to date, so a large bucket is not uploaded again.
	back := newTestCopy(t)
	Check(t, back.copyTo(dst+"/cp/.", "s3://bucket/cp"))
	back.want(0, 4, 0, 0)
}
