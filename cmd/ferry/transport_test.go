package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestFilesGoOverTheTransportThatIsNamed(t *testing.T) {
	t.Parallel()
	content := Noise(1, 1<<20)
	sh := terminal{t, treetest.Write(t, treetest.Files{"f": string(content)}), []string{"FERRY_TRANSPORT=fabric", "FERRY_FABRIC_PROVIDER=tcp"}}
	fabrictest.Need(t)
	url := sh.serve("--transport", "tcp,fabric", ".")
	wantText(t, sh.succeeds("cp", url+"f", "first"), "via fabric")
	WantBytes(t, Must(os.ReadFile(filepath.Join(sh.dir, "first"))), content)
	wantText(t, sh.succeeds("cp", "--transport", "rdma,tcp", url+"f", "second"), "via tcp")
}

func TestANICThatIsMissingIsAnErrorOnlyAlone(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: t.TempDir()}
	sh.fails("rdma", "serve", "--transport", "rdma", ".")
	sh.succeeds("ls", sh.serve("--transport", "rdma,tcp", "."))
}

func TestRunPassesTheTransportOn(t *testing.T) {
	t.Parallel()
	sh := terminal{t, t.TempDir(), []string{"FERRY_TRANSPORT=shm"}}
	wantText(t, sh.succeeds("run", "-n", "1", "--transport", "rdma,tcp", "sh", "-c", "echo $FERRY_TRANSPORT"), "[0] rdma,tcp\n")
	const ownFlagWins = `"$FERRY" bench pingpong --transport tcp --max_block_size 8 --num_iter 1 --warmup_iter 0 --format json`
	wantText(t, sh.succeeds("run", "-n", "2", "--transport", "rdma", "sh", "-c", ownFlagWins), `"path":"tcp"`)
	sh.fails(`--transport="mail"`, "run", "-n", "1", "--transport", "mail", "true")
}
