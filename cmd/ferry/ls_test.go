package main

import (
	"os"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestEveryLocationIsListedAlike(t *testing.T) {
	t.Parallel()
	files := treetest.Files{"a/dir/unlisted": "", "a/file": "12345", "a/new\nline\u009b\u202e": ""}
	sh := terminal{t, treetest.Write(t, files), append(s3test.Fake(t, nil).Env(), "TZ=UTC")}
	for _, name := range []string{"dir", "file", "new\nline\u009b\u202e"} {
		Check(t, os.Chmod(sh.dir+"/a/"+name, 0o750))
		Check(t, os.Chtimes(sh.dir+"/a/"+name, time.Time{}, time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC)))
	}
	sh.succeeds("cp", "-r", "a", "s3://bucket")
	const file = "-rwxr-x---             5 2024-05-06 07:08:09 file\n"
	const all = "drwxr-x---             0 2024-05-06 07:08:09 dir/\n" + file +
		`-rwxr-x---             0 2024-05-06 07:08:09 "new\nline\u009b\u202e"` + "\n"
	for _, top := range []string{"", sh.serve("."), "s3://bucket/"} {
		treetest.Want(t, treetest.Files{"all": sh.succeeds("ls", top+"a"), "file": sh.succeeds("ls", top+"a/file")}, treetest.Files{"all": all, "file": file})
		sh.fails("no such", "ls", top+"a/absent")
	}
}
