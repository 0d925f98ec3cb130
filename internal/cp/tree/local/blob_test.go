package local

import (
	"os"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestALinkMadeAfterABlobIsFoundIsNotFollowed(t *testing.T) {
	outer := treetest.Write(t, treetest.Files{"private/key": "secret", "served/snapshots/r/f": "-> ../../blobs/key"})
	served := New(nil, outer+"/served")
	blob, ok := served.blob("snapshots/r/f")
	if !ok {
		t.Fatal("the link is not taken for a cache's")
	}
	Check(t, os.Symlink(outer+"/private", outer+"/served/blobs"))
	WantError(t, ErrOf(served.openBlob(blob)), nil, "symbolic link")

	Check(t, os.Remove(outer+"/served/blobs"))
	Check(t, os.Mkdir(outer+"/served/blobs", 0o700))
	Check(t, os.Symlink(outer+"/private/key", outer+"/served/blobs/key"))
	WantError(t, ErrOf(served.openBlob(blob)), nil, "escapes")
}
