package safetensors

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

func TestACheckpointIsLoadedFromAzure(t *testing.T) {
	server, agent := azuretest.New(t), newAgent(t)
	for _, variable := range server.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	content, _ := matrices(2, 64, 64)
	server.Put("a b/m+1.safetensors", []byte(content))
	top := "az://" + server.Container
	for _, location := range []string{top + "/a b", top + "/a b/m+1.safetensors"} {
		c := Closing(t, Must(Load(Context(t), agent, location, s3.Config{})))
		WantBytes(t, c.Model().Buffers[0].Bytes(), []byte(content))
	}
	WantError(t, ErrOf(Open(Context(t), agent, top+"/absent", s3.Config{})), ferry.ErrNotFound, top+"/absent")
	WantError(t, ErrOf(Open(Context(t), agent, "az://absent/m", s3.Config{})), ferry.ErrNotFound, "no such container")
}
