package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/file"
)

const dirRemedy = "Give --dir a writable directory with 1 MiB free, on the disk that will hold the data."

func chooseDir(given string) (string, error) {
	if given == "" {
		if here, err := os.Getwd(); err == nil && takesFiles(here) {
			return here, nil
		}
		return os.TempDir(), nil
	}
	if info, err := os.Stat(given); err != nil {
		return "", err
	} else if !info.IsDir() {
		return "", fmt.Errorf("%q is not a directory", given)
	}
	return filepath.Abs(given)
}

// takesFiles tries, since the permissions of /proc, for one, say that root may write there.
func takesFiles(dir string) bool {
	f, err := scratchFile(dir, file.Options{NoIOUring: true})
	return err == nil && f.Close() == nil
}

// scratchFile returns one that has no name any more, so that even a kill leaves nothing behind.
func scratchFile(dir string, options file.Options) (*file.File, error) {
	created, err := os.CreateTemp(dir, ".ferry-doctor-")
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = created.Close(), os.Remove(created.Name()) }()
	options.Write, options.Size = true, sampleSize
	return file.Open(created.Name(), options)
}

func (ch *checker) ioUring(ctx context.Context) Result {
	fallback, err := ch.throughFile(ctx, file.Options{})
	switch {
	case err != nil:
		return warning(err, dirRemedy)
	case errors.Is(fallback, unix.ENOMEM):
		return warning(fallback, "Before Linux 5.12 a ring counts as locked memory: raise ulimit -l.")
	case fallback != nil:
		return warning(fallback, "Allow io_uring_setup and io_uring_enter in the seccomp profile, and set the sysctl "+
			"kernel.io_uring_disabled to 0. The kernel must have been built with io_uring.")
	}
	return works("in %q, %s", ch.Dir, verified)
}

func (ch *checker) directIO(ctx context.Context) Result {
	const remedy = "Keep the data on a file system with direct I/O, such as ext4 or XFS, and give that to --dir."
	fallback, err := ch.throughFile(ctx, file.Options{Direct: true, NoIOUring: true})
	switch {
	case err != nil:
		return warning(err, dirRemedy)
	case fallback != nil:
		return warning(fallback, remedy)
	case isTmpfs(ch.Dir):
		return warning(fmt.Errorf("%q is a tmpfs, which takes the flag but has no disk to go to", ch.Dir), remedy)
	}
	return works("in %q, %s", ch.Dir, verified)
}

func (ch *checker) throughFile(ctx context.Context, options file.Options) (fallback, err error) {
	agent, err := ferry.NewAgent(agentName, ferry.Config{})
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	f, err := scratchFile(ch.Dir, options)
	if err != nil {
		return nil, err
	}
	region, err := agent.Attach(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	err = roundTrip(ctx, agent, region)
	return f.Fallback(), err
}
