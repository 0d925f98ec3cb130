package storetest_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	_ "github.com/ferry-xfer/ferry/store/storetest" // so that a change to it is not hidden by a cached result
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// module has a third party's stores. It cannot import Ferry's internal packages.
const module = "testdata/stores"

func TestTheGuideQuotesCodeThatIsTested(t *testing.T) {
	var code []byte
	for _, name := range Must(fs.Glob(os.DirFS(module), "*.go")) {
		code = append(code, Must(os.ReadFile(filepath.Join(module, name)))...)
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(Must(os.ReadFile("../../docs/guides/write-a-store.md")), -1)
	for _, block := range blocks {
		if !bytes.Contains(code, block[1]) {
			t.Errorf("this is not in %s:\n%s", module, block[1])
		}
	}
	if len(blocks) == 0 {
		t.Error("the guide has no code")
	}
}

func TestStoresInAnotherModule(t *testing.T) {
	results, outputs := testModule(t)
	for _, name := range []string{
		"TestDisk/Guarantees", "TestBatcher/Guarantees", "TestBlob/Guarantees", "TestBlob/Verify", "TestReadOnly/Read",
		"TestDisk", "TestBatcher", "TestBlob", "TestReadOnly", "TestSeveralKindsInOneList", "TestAWrapperIsNotBypassed",
	} {
		if results[name] != "pass" {
			test, _, _ := strings.Cut(name, "/")
			t.Errorf("%s did not pass:\n%s", name, outputs[test])
		}
	}
	for name, phrase := range map[string]string{
		"WrongSize/Attach":                   "has a Size of",
		"BadPath/Attach":                     "lower-case letters",
		"CopiedSelf/Attach":                  "a copy of the store",
		"WriteBehind/Write":                  "before exactly its bytes were stored",
		"SharedOffset/ConcurrentCalls":       "mixed up their bytes",
		"SkipsAPiece/Read":                   "before the right bytes were in memory",
		"TouchesMemoryLate/Read":             "after its call had returned",
		"ChangesItsSource/Write":             "changed its memory",
		"KeepsMemory/MemoryIsNotRetained":    "kept a reference",
		"HidesAShortRead/ReadPastTheEnd":     "want ferry.ErrRange",
		"FailsBeforeItIsDone/ReadPastTheEnd": "after its call had returned",
		"IgnoresThePiecesStore/MultiStore":   "each piece's own Batcher",
		"LeavesAReaderOpen/Replace":          "readers open",
		"UsesContentLate/Replace":            "after Replace had returned",
		"KeepsAPartialUpload/FailedReplace":  "has changed the object",
		"MixesVersions/Snapshot":             "two versions",
	} {
		broken, _, _ := strings.Cut(name, "/")
		if output := outputs["TestBroken/"+broken]; results["TestBroken/"+name] != "fail" || !strings.Contains(output, phrase) {
			t.Errorf("%s did not fail with %q:\n%s", name, phrase, output)
		}
	}
}

// testModule runs the module's tests. It returns the result of each test, and its output with that of its subtests.
func testModule(t *testing.T) (results, outputs map[string]string) {
	// With Ferry's own versions of its dependencies, nothing has to be downloaded.
	_, requirements, _ := strings.Cut(string(Must(os.ReadFile("../../go.mod"))), "\nrequire")
	modFile := TempFile(t, "go.mod", string(Must(os.ReadFile(module+"/go.mod")))+"\nrequire"+requirements)
	Check(t, os.WriteFile(filepath.Join(filepath.Dir(modFile), "go.sum"), Must(os.ReadFile("../../go.sum")), 0o600))

	command := exec.CommandContext(t.Context(), "go", "test", "-modfile", modFile, "-vet=off", "-json", "-count=1", "-parallel=16", "-timeout=3m", ".", "-broken")
	command.Dir, command.Env = module, append(os.Environ(), "GOPROXY=off", "GOFLAGS=-mod=readonly", "GOWORK=off")
	var stderr bytes.Buffer
	command.Stderr = &stderr
	events, err := command.Output() // it fails, as the broken stores do

	results, outputs = make(map[string]string), make(map[string]string)
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		Check(t, json.Unmarshal(line, &event))
		if event.Action == "pass" || event.Action == "fail" {
			results[event.Test] = event.Action
		}
		for name := event.Test; name != "."; name = filepath.Dir(name) {
			outputs[name] += event.Output
		}
	}
	if len(results) <= 1 {
		t.Fatalf("no test ran: %v\n%s%s", err, &stderr, outputs[""])
	}
	return results, outputs
}
