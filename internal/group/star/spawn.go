package star

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/group/launch"
)

// Spawn is [Lead] for a job that has no launcher. It starts the commands as the ranks from 1, which must call [FromEnv]
// and [Follow]. Closing the job waits for them.
func Spawn(ctx context.Context, commands []*exec.Cmd, timeout time.Duration, handlers ...Handler) (j *Job, err error) {
	host, err := ThisHost()
	if err != nil {
		return nil, err
	}
	root, err := launch.PrivateRoot()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(filepath.Dir(root)) //nolint:errcheck // it holds at most a socket
	variables := map[string]string{
		launch.RankVariable: "0", launch.SizeVariable: strconv.Itoa(1 + len(commands)), launch.RootVariable: root, launch.SecretVariable: rand.Text(),
	}
	info, err := launch.FromEnv(func(name string) string { return cmp.Or(variables[name], os.Getenv(name)) }) // as the children read it
	if err != nil {
		return nil, err
	}

	starting, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	reap := func(after time.Duration) {
		defer time.AfterFunc(after, func() { kill(commands) }).Stop()
		running.Wait()
		stop(nil)
	}
	for i, command := range commands {
		variables[launch.RankVariable], command.Env = strconv.Itoa(1+i), command.Environ()
		for name, value := range variables {
			command.Env = append(command.Env, name+"="+value)
		}
		if err := command.Start(); err != nil {
			reap(0)
			return nil, fmt.Errorf("starting another process: %w", err)
		}
		running.Go(func() {
			_ = command.Wait()
			stop(fmt.Errorf("another process has stopped: %v", command.ProcessState))
		})
	}
	j, err = Lead(starting, Config{info, timeout, host}, handlers...)
	if err != nil {
		reap(0)
		return nil, err
	}
	j.reap = func() { reap(exitTimeout) }
	return j, nil
}

func kill(commands []*exec.Cmd) {
	for _, command := range commands {
		if command.Process != nil {
			_ = command.Process.Kill() // it may have ended
		}
	}
}

// exitTimeout leaves time to free large pools.
const exitTimeout = 10 * time.Second
