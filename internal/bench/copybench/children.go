package copybench

import (
	"context"
	"io"
	"os"
	"os/exec"

	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// ServeChild is the main function of a process that [Processes] has started. It
// sets backend.Join. It returns only the errors that it cannot send to its
// parent.
func ServeChild(ctx context.Context, input io.Reader, backend *Processes) error {
	given, err := team.ReadStartup[Config](input)
	if err != nil {
		return err
	}
	backend.Join = func(ctx context.Context, c team.Config) (*team.Team, error) {
		if given.Settings.Baseline {
			files := inheritedFiles{os.NewFile(3, "socket"), os.NewFile(4, "line")}
			defer files.close()
			if err := backend.inherit(files); err != nil {
				return nil, err
			}
		}
		return given.Join(ctx, c)
	}
	err = withRunner(ctx, given.Settings, backend, nil)
	if backend.team != nil {
		return nil
	}
	return err
}

func (p *Processes) startChildren(ctx context.Context, c *Config, wanted team.Config) (*team.Team, error) {
	var files []*os.File
	if c.Baseline {
		mine, theirs, err := newInheritedFiles()
		if err != nil {
			return nil, err
		}
		defer theirs.close()
		defer mine.close()
		if err := p.inherit(mine); err != nil {
			return nil, err
		}
		files = []*os.File{theirs.socket, theirs.line}
	}
	return p.children.Lead(ctx, wanted, c, func() *exec.Cmd {
		command := p.Command()
		command.ExtraFiles = files
		return command
	})
}
