package main

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/copybench"
)

type posixFlags struct {
	copybench.Files
	api string
}

// declareStorage declares the flags that nixlbench accepts with any kind of storage.
func (p *posixFlags) declareStorage(flags *pflag.FlagSet) {
	flags.StringVar(&p.Dir, "filepath", "", "directory to make the files in (default: the current one)")
	flags.StringSliceVar(&p.Names, "filenames", nil, "files to use, with commas between; one that exists is only ever read")
	flags.Int64Var(&p.Count, "num_files", 1, "files that the blocks go round")
	flags.BoolVar(&p.Direct, "storage_enable_direct", false, "bypass the page cache")
}

func (p *posixFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&p.api, "posix_api_type", "URING", "URING; AIO and POSIXAIO both mean threads that call preadv and pwritev")
	flags.Int64("posix_ios_pool_size", 0, "accepted, with no effect")
	flags.Int64("posix_kernel_queue_size", 0, "accepted, with no effect")
}

func (p *posixFlags) files(given givenFlags) (*copybench.Files, error) {
	p.api = strings.ToUpper(p.api)
	if err := checkChoice("posix_api_type", p.api); err != nil {
		return nil, err
	}
	p.NoRing = p.api != "URING"
	if p.NoRing {
		given.Notice("--posix_api_type %s is served by threads that call preadv and pwritev", p.api)
	}
	given.ignore("here: Ferry sizes its own queues", "posix_ios_pool_size", "posix_kernel_queue_size")
	if len(p.Names) > 0 {
		given.noEffect("with --filenames", "filepath")
		if !given.Changed("num_files") {
			p.Count = int64(len(p.Names))
		}
	}
	return &p.Files, nil
}
