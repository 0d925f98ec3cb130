package bench

import (
	"context"
	"io"
	"os"
	"os/exec"

	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// ServeChild is the whole life of a process that [Processes] has started. It sets far.Meet. It returns only
// those errors that its parent cannot hear of.
func ServeChild(ctx context.Context, input io.Reader, far *Processes) error {
	given, err := team.ReadInvitation[Config](input)
	if err != nil {
		return err
	}
	far.Meet = func(ctx context.Context, c team.Config) (*team.Team, error) {
		if given.Settings.Baseline {
			files := inheritance{os.NewFile(3, "socket"), os.NewFile(4, "line")}
			defer files.close()
			if err := far.inherit(files); err != nil {
				return nil, err
			}
		}
		return given.Accept(ctx, c)
	}
	err = withSession(ctx, given.Settings, far, nil)
	if far.team != nil {
		return nil
	}
	return err
}

func (p *Processes) startChildren(ctx context.Context, c *Config, wanted team.Config) (*team.Team, error) {
	var files []*os.File
	if c.Baseline {
		mine, theirs, err := newInheritances()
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
