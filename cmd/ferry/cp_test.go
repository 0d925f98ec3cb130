package main

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

// awkwardTree has a directory "a" with all that every kind of location can
// hold, and with the extra names.
func awkwardTree(t *testing.T, extra ...string) string {
	files := treetest.Files{
		"a/large": string(Noise(1, 9<<20+1)), "a/empty": "", "a/hollow/": "", "a/locked/deep/file": "deep",
		"a/link": "-> large", "a/nowhere": "-> /no/such %+place\xff", "a/-n": "dash", "a/.hidden": "dot",
		"a/sp ace+%41?#&*'\"": "signs", "a/日本語/é": "text", "a/locked-out": "sorts between",
	}
	for _, name := range extra {
		files["a/"+name] = "extra"
	}
	dir := treetest.Write(t, files)
	for name, mode := range map[string]fs.FileMode{"-n": 0o751, "empty": 0o400, "hollow": 0o777 | fs.ModeSticky, "locked": 0o555, ".": 0o750} {
		Check(t, os.Chmod(dir+"/a/"+name, mode))
	}
	Check(t, os.Chtimes(dir+"/a/-n", time.Time{}, time.Unix(-86400, 123456789)))
	return dir
}

func wantSameTree(t *testing.T, got, want string) {
	t.Helper()
	treetest.Want(t, treetest.Read(t, got), treetest.Read(t, want))
	treetest.Want(t, treetest.Attributes(t, got), treetest.Attributes(t, want))
}

func TestEveryPairingKeepsEverything(t *testing.T) {
	t.Parallel()
	store, original := s3test.Fake(t, nil), awkwardTree(t)
	sh := terminal{t, original, store.Env()}
	tops := map[string]string{
		"file": treetest.Write(t, nil) + "/",
		"tcp":  sh.serve("--write", treetest.Write(t, nil)),
		"s3":   "s3://" + store.Bucket + "/",
	}
	for from, source := range tops {
		sh.succeeds("cp", "-r", "a", source)
		for to, top := range tops {
			t.Run(from+" to "+to, func(t *testing.T) {
				sh, back := terminal{t, original, append(store.Env(), "FERRY_TRANSPORT=tcp")}, treetest.Write(t, nil)
				copied := top + "from-" + from
				summary := sh.succeeds("cp", "-r", source+"a", copied)
				wantText(t, summary, "Copied 10 files (9.4 MB) via ", strings.TrimPrefix(from, "file"), strings.TrimPrefix(to, "file"))
				wantText(t, sh.succeeds("cp", "-r", source+"a/.", copied), "Copied 0 files", "skipped 10")
				sh.succeeds("cp", "-r", copied, back+"/a")
				wantSameTree(t, back, original)
			})
		}
	}
}

func TestAnyNameGoesThereAndBack(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("names must be UTF-8")
	}
	original, back := awkwardTree(t, "\xff\xfe/\x80", "line\nbreak", `back\slash`, "\x1b[31m", strings.Repeat("n", 255)), treetest.Write(t, nil)
	sh := terminal{T: t, dir: original}
	url := sh.serve("--write", treetest.Write(t, nil))
	wantText(t, sh.succeeds("cp", "-r", "a", url), "via shm")
	sh.succeeds("cp", "-r", url, back)
	wantSameTree(t, back, original)

	sh.succeeds("cp", url+"a/sp ace+%41?#&*'\"", url+"a/\xff\xfe/\x80", back)
	sh.fails(`\x1b[32m`, "cp", url+"a/\x1b[32m", back)
}

// TestSemanticsAreThoseOfCp runs each command line with the real cp, and then
// with its sources or its destination behind a server.
func TestSemanticsAreThoseOfCp(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the semantics are those of GNU cp")
	}
	files := treetest.Files{
		"f": "f", "g": "gg", "a/x": "x", "a/sub/y": "y", "a/l": "-> x", "d/kept": "kept", "e/f/": "", "e/a": "a file",
		"other/f": "other", "other/a/x": "later", "to-f": "-> f", "to-a": "-> a", "to-d": "-> d", "dangling": "-> absent",
	}
	for _, line := range []string{
		"f new", "f g", "f d", "f d/", "f d/.", "f new/", "f g/", "f/ new", "f absent/new", "f e", "absent new",
		"f g d", "f g new", "f g g", "f absent g d", "f other/f d", "f f", "f .", "a new", "f a d",
		"to-f new", "f to-d", "dangling new", "-rP to-f d", "-rP to-f f", "-rP to-a d", "-r to-a/ new", "-rP dangling d",
		"-r to-f f d", "-P to-f d", "-rL to-a d", "-rL a new", "-rL dangling d",
		"-r a new", "-r a new/", "-r a/ new", "-r a/. new", "-r a d", "-r a/ d/", "-r a/. d", "-r a/sub/.. d", "-r a to-d",
		"-r a f", "-r a e", "-r a absent/new", "-r a new/.", "-r a .", "-r a/. a", "-r f a d", "-r a other/a d", "-r a/. other/a/. d",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			model := terminal{T: t, dir: treetest.Write(t, files)}
			wantErr := model.command("cp", strings.Fields(line)...).Run()
			for _, served := range []string{"nothing", "sources", "destination"} {
				sh, args, url := terminal{T: t, dir: treetest.Write(t, files)}, strings.Fields("cp "+line), ""
				if served != "nothing" {
					url = serveHere(t, sh.dir)
				}
				for i := 1; i < len(args); i++ {
					if args[i][0] != '-' && (i == len(args)-1) == (served == "destination") {
						args[i] = url + args[i]
					}
				}
				command := sh.ferry(args...)
				if err := command.Run(); (err == nil) != (wantErr == nil) {
					t.Fatalf("with %s served: got %v, and cp gives %v\n%s", served, err, wantErr, command.Stderr)
				}
				treetest.Want(t, treetest.Read(t, sh.dir), treetest.Read(t, model.dir))
			}
		})
	}
}

func TestRefusalsNameTheirCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	files := treetest.Files{"served/a/f": "f", "served/out": "-> ..", "served/absolute": "-> /", "secret": "secret", "dangling": "-> absent"}
	sh := terminal{T: t, dir: treetest.Write(t, files)}
	Check(t, syscall.Mkfifo(sh.dir+"/served/fifo", 0o600))
	before := treetest.Read(t, sh.dir)
	readOnly, writable := sh.serve("served"), sh.serve("--write", "served")
	credential, address, _ := strings.Cut(strings.TrimPrefix(readOnly, "ferry://"), "@")
	for _, c := range [][]string{
		{"read-only", "cp", "secret", readOnly},
		{"outside", "cp", readOnly + "../secret", "stolen"},
		{"outside", "cp", "secret", writable + "a/../../planted"},
		{"escapes", "cp", readOnly + "out/secret", "stolen"},
		{"escapes", "cp", "-r", readOnly + "out/", "stolen"},
		{"escapes", "ls", readOnly + "absolute/"},
		{"escapes", "cp", "secret", writable + "out/planted"},
		{"escapes", "cp", "secret", writable + "out"},
		{"only into a directory", "cp", "-r", readOnly + "absolute", "new"},
		{"FIFO", "cp", readOnly + "fifo", "new"},
		{"FIFO", "cp", "secret", "served/fifo"},
		{"not a directory", "ls", readOnly + "fifo/"},
		{"not a directory", "serve", "served/fifo"},
		{"no such file", "serve", "absent"},
		{"leads nowhere", "cp", "secret", "dangling"},
		{"into itself", "cp", "-r", "served", "served/a/new"},
		{"into itself", "cp", "-r", readOnly, "served/a"},
		{"into itself", "cp", "-r", ".", writable + "new"},
		{"-r was not given", "cp", readOnly, "new"},
		{"name too long", "cp", "secret", writable + strings.Repeat("n", 256)},
		{"longer than 4096", "ls", readOnly + strings.Repeat("n/", 3000)},
		{"denied", "ls", "ferry://" + strings.Repeat("A", 64) + "@" + address},
		{"cut short", "ls", "ferry://" + credential[1:] + "@" + address},
		{"FERRY_SECRET", "ls", "ferry://" + address},
		{"has the form", "ls", "ferry://" + credential},
		{"must start with", "ls", "ferry:/" + credential + "@" + address},
		{"ferry:// URL", "ls", "--", credential + "@" + address}, // one credential in 64 starts with a dash
		{"does not use ssh", "cp", "secret", "root@host:x"},
		{"does not use ssh", "cp", "-r", "served", "gpu-3.example:"},
		{"does not use ssh", "cp", "secret", "me@[::1]:x"},
		{"does not use ssh", "cp", "host:/etc/motd", "."},
		{"does not use ssh", "cp", "secret", "s3:bucket"},
		{"standard input and output", "cp", "secret", "-"},
		{"standard input and output", "cp", "-", "new"},
		{"fery:// is not", "ls", "fery://" + credential + "@" + address},
		{"s3://BUCKET/KEY", "ls", "s3:///key"},
		{"empty", "cp", "", "new"},
		{"usage: ferry cp", "cp", readOnly},
		{"--transport", "cp", "--transport", "mail", readOnly + "a/f", "new"},
		{"--transport has no effect", "cp", "--transport", "tcp", "secret", "new"},
		{"--transport has no effect", "cp", "--transport", "", readOnly + "a/f", "new"},
		{"-L has no effect", "cp", "-L", "secret", "new"},
		{"cannot both", "cp", "-rLP", "served", "new"},
		{"--listen has no effect", "serve", "--listen", "", "served"},
		{"--metrics has no effect", "serve", "--metrics=", "served"},
		{"unknown flag", "ls", "--transport", "tcp", readOnly},
	} {
		sh.fails(c[0], c[1:]...)
	}
	treetest.Want(t, treetest.Read(t, sh.dir), before)
}

func TestALocalNameMayLookRemote(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"10:30/f": "f"})}
	for _, dst := range []string{"./-", "./root@host:x", "10:30/a:b"} {
		sh.succeeds("cp", "10:30/f", dst)
	}
	sh.fails("does not use ssh", "cp", "10:30/f", "root@host:x")
	treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"10:30/f": "f", "10:30/a:b": "f", "-": "f", "root@host:x": "f"})
}

func TestOneFailureDoesNotStopTheRest(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/1": "1", "a/3": "3"})}
	Check(t, syscall.Mkfifo(sh.dir+"/a/2", 0o600))
	wantText(t, sh.fails("FIFO", "cp", "-r", "a", "b"), "Copied 2 files", "1 failed")

	Check(t, os.Remove(sh.dir+"/a/2"))
	wantText(t, sh.succeeds("cp", "-r", "a", "b"), "skipped 2")
	treetest.Want(t, treetest.Read(t, sh.dir+"/b"), treetest.Files{"1": "1", "3": "3"})

	// Now that it is finished, b is a directory like any other.
	sh.succeeds("cp", "-r", "a", "b")
	treetest.Want(t, treetest.Read(t, sh.dir+"/b"), treetest.Files{"1": "1", "3": "3", "a/1": "1", "a/3": "3"})
}

func TestAnUnfinishedCopyIsResumedOnlyFromItsOwnSource(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"monday/data/f": "monday", "tuesday/data/f": "tuesday"})}
	Check(t, syscall.Mkfifo(sh.dir+"/monday/data/fifo", 0o600))
	sh.fails("FIFO", "cp", "-r", "monday/data", "b")
	wantText(t, sh.fails("FIFO", "cp", "-r", sh.dir+"/monday/./data/", "b"), "skipped 1")
	sh.succeeds("cp", "-r", "tuesday/data", "b")
	treetest.Want(t, treetest.Read(t, sh.dir+"/b"), treetest.Files{"f": "monday", "data/f": "tuesday"})

	// A server that has restarted has another port and credential.
	sh.fails("FIFO", "cp", "-r", sh.serve("monday")+"data", "c")
	wantText(t, sh.fails("FIFO", "cp", "-r", sh.serve("monday")+"data", "c"), "skipped 1")
}

func TestALinkNeverReplacesAFile(t *testing.T) {
	t.Parallel()
	files := treetest.Files{"real/f": "precious", "deep/links/f": "-> ../../real/f"}
	sh := terminal{T: t, dir: treetest.Write(t, files)}
	for _, src := range []string{"deep/links/.", "deep/links/f", sh.serve("deep/links")} {
		sh.fails("does not replace a file", "cp", "-rP", src, "real")
	}
	treetest.Want(t, treetest.Read(t, sh.dir), files)
}

func TestOnlyWhatHasChangedIsCopiedAgain(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/same": "1", "a/newer": "1", "a/mode": "1", "b/": ""})}
	sh.succeeds("cp", "-r", "a/.", "b")
	was := Must(os.Stat(sh.dir + "/a/newer")).ModTime()
	Check(t, os.WriteFile(sh.dir+"/a/newer", []byte("2"), 0))
	Check(t, os.Chtimes(sh.dir+"/a/newer", was, was.Add(time.Nanosecond)))
	Check(t, os.Chmod(sh.dir+"/a/mode", 0o700))
	wantText(t, sh.succeeds("cp", "-r", "a/.", "b"), "Copied 1 file ", "skipped 2")
	wantSameTree(t, sh.dir+"/b", sh.dir+"/a")
}

func TestOnlyALocalFileIsWrittenThroughALink(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"served/f": "theirs", "mine": "mine", "target": "", "link": "-> target"})}
	sh.succeeds("cp", "mine", "link")
	sh.succeeds("cp", sh.serve("served")+"f", "link")
	treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"served/f": "theirs", "mine": "mine", "target": "mine", "link": "theirs"})
}

func TestConcurrentCopiesLeaveOneWholeFile(t *testing.T) {
	t.Parallel()
	files := treetest.Files{"out/": ""}
	for i := range 4 {
		files[fmt.Sprint(i)] = string(Noise(byte(i), 8<<20+i))
	}
	sh := terminal{T: t, dir: treetest.Write(t, files)}
	var copies []<-chan error
	for i := range 4 {
		copies = append(copies, Begin(sh.ferry("cp", fmt.Sprint(i), "out/f").Run))
	}
	for _, done := range copies {
		Check(t, Await(t, done, "a copy"))
	}
	got := Must(os.ReadFile(sh.dir + "/out/f"))
	WantBytes(t, got, []byte(files[fmt.Sprint(len(got)-8<<20)]))
	if names := Must(os.ReadDir(sh.dir + "/out")); len(names) != 1 {
		t.Fatalf("got %v", names)
	}
}

func TestFewDescriptorsAreEnough(t *testing.T) {
	t.Parallel()
	files := make(treetest.Files)
	for i := range 600 {
		files[fmt.Sprint("a/", i/2, "/", i)] = "content"
	}
	sh := terminal{T: t, dir: treetest.Write(t, files)}
	const limited = `ulimit -n 160 && exec "$FERRY" "$@"`
	url := urlIn(sh.start(sh.command("sh", "-c", limited, "sh", "serve", "a")))
	sh.output(sh.command("sh", "-c", limited, "sh", "cp", "-r", url, "b"))
	wantSameTree(t, sh.dir+"/b", sh.dir+"/a")
}
