package safetensors

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func newAgent(t testing.TB) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent("test", ferry.Config{})))
}

func fileOf(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func member(name, dtype, shape string, start, end int64) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, start, end)
}

// holding returns a file with a tensor of one byte for each name.
func holding(names ...string) string {
	var members []string
	for i, name := range names {
		members = append(members, member(name, "U8", "[1]", int64(i), int64(i+1)))
	}
	return fileOf("{"+strings.Join(members, ",")+"}", strings.Repeat("x", len(names)))
}

// files maps names to contents, or to "-> " and the target of a link.
type files map[string]string

func (f files) write(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range slices.Sorted(maps.Keys(f)) {
		path := filepath.Join(dir, name)
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(f[name], "-> "); ok {
			Check(t, os.Symlink(target, path))
		} else {
			Check(t, os.WriteFile(path, []byte(f[name]), 0o644))
		}
	}
	return dir
}

// namesAt returns the names of a checkpoint's tensors, with spaces between.
func namesAt(t testing.TB, agent *ferry.Agent, location string, cfg s3.Config) (string, error) {
	c, err := Open(Context(t), agent, location, cfg)
	if err != nil {
		WantPlainText(t, err)
		return "", err
	}
	var names []string
	for _, tensor := range c.Tensors() {
		names = append(names, tensor.Name)
	}
	return strings.Join(names, " "), c.Close()
}
