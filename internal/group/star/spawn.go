package star

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ferry-xfer/ferry/internal/group/launch"
)

// Spawn is [Lead] for a job of two that has no launcher. It starts the command as rank 1, which must call [FromEnv] and
// [Follow]. Closing the job waits for it.
func Spawn(ctx context.Context, command *exec.Cmd, timeout time.Duration, handlers ...Handler) (*Job, error) {
	host, err := ThisHost()
	if err != nil {
		return nil, err
	}
	root, err := launch.PrivateRoot()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(filepath.Dir(root)) //nolint:errcheck // it holds at most a socket
	secret := rand.Text()
	command.Env = append(command.Environ(),
		launch.RankVariable+"=1", launch.SizeVariable+"=2", launch.RootVariable+"="+root, launch.SecretVariable+"="+secret)
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("starting another process: %w", err)
	}
	starting, stop := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = command.Wait()
		stop(fmt.Errorf("the other process has stopped: %v", command.ProcessState))
	}()
	reap := func(after time.Duration) {
		defer time.AfterFunc(after, func() { _ = command.Process.Kill() }).Stop() // it may have ended
		<-ended
	}

	info, err := launch.FromEnv(func(name string) string { // as the child reads it
		own := map[string]string{launch.RankVariable: "0", launch.SizeVariable: "2", launch.RootVariable: root, launch.SecretVariable: secret}
		return cmp.Or(own[name], os.Getenv(name))
	})
	var j *Job
	if err == nil {
		j, err = Lead(starting, Config{info, timeout, host}, handlers...)
	}
	if err != nil {
		reap(0)
		return nil, err
	}
	j.reap = func() { reap(exitTimeout) }
	return j, nil
}

// exitTimeout leaves time to free large pools.
const exitTimeout = 10 * time.Second
