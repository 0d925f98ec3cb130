package location

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/bucket"
	"github.com/ferry-xfer/ferry/internal/cp/tree/local"
	"github.com/ferry-xfer/ferry/internal/cp/tree/remote"
)

// A Finder opens the trees that locations lie in, each once. It is not safe for concurrent use.
type Finder struct {
	Agent  *ferry.Agent
	config ferry.Config
	dialer *remote.Dialer
	trees  map[Location]tree.Tree
}

// NewFinder starts an agent.
func NewFinder(name string, config ferry.Config) (*Finder, error) {
	if config.Directory != nil {
		name = UniqueName(name)
	}
	agent, err := ferry.NewAgent(name, config)
	if err != nil {
		return nil, err
	}
	return &Finder{agent, config, remote.NewDialer(agent), make(map[Location]tree.Tree)}, nil
}

// Close closes the agent and the trees.
func (f *Finder) Close() {
	f.Agent.Close()
	for _, t := range f.trees {
		if closer, ok := t.(io.Closer); ok {
			_ = closer.Close() // only connections
		}
	}
}

// A Resolved is a location that has been looked up.
type Resolved struct {
	Tree tree.Tree
	tree.Info
}

// Find looks a location up. If the error is [fs.ErrNotExist], the result still has its Tree and Path. It has no
// Tree if that could not be reached.
func (f *Finder) Find(ctx context.Context, p Location, how tree.Lookup) (Resolved, error) {
	if p.MustBeDirectory() {
		how = tree.Directory
	}
	top, path := p, p.inTree()
	top.path = ""
	if p.Scheme == "" {
		top.path, path = splitLocal(p.path, how)
	}
	if f.trees[top] == nil {
		t, err := schemes[top.Scheme].open(f, ctx, top)
		if err != nil {
			return Resolved{}, err
		}
		f.trees[top] = t
	}
	return stat(ctx, f.trees[top], path, how)
}

func stat(ctx context.Context, t tree.Tree, path string, how tree.Lookup) (Resolved, error) {
	info, err := t.Stat(ctx, path, how)
	info.Path = path
	return Resolved{t, info}, err
}

// maxLinks is how many links in a row are followed, as by Linux.
const maxLinks = 40

// Follow looks up what the link at p leads to. A local link may lead anywhere, and any other must stay in its tree.
func (f *Finder) Follow(ctx context.Context, p Location, link Resolved) (_ Resolved, err error) {
	switch p.Scheme {
	case "":
		if err := unix.Access(p.path, unix.F_OK); err != nil {
			return Resolved{}, err
		}
		return f.Find(ctx, p, tree.Follow)
	case Ferry:
		return stat(ctx, link.Tree, link.Path, tree.Follow)
	}
	for range maxLinks { // a bucket follows none by itself
		key := path.Join(path.Dir(link.Path), link.Target)
		if path.IsAbs(link.Target) || tree.CheckPath(key) != nil {
			return Resolved{}, errors.New("it leads out of the bucket")
		}
		link, err = stat(ctx, link.Tree, key, tree.Itself)
		if err != nil || !link.IsLink() {
			return link, err
		}
	}
	return Resolved{}, unix.ELOOP
}

// Disconnect leaves every server, which releases all that it holds for us. Find then connects afresh.
func (f *Finder) Disconnect() {
	for top, t := range f.trees {
		if server, ok := t.(*remote.Tree); ok {
			_ = server.Peer().Close() // it may be lost already
			delete(f.trees, top)
		}
	}
}

func (f *Finder) openLocal(_ context.Context, top Location) (tree.Tree, error) {
	return local.New(f.Agent, top.path), nil
}

func (f *Finder) openS3(ctx context.Context, top Location) (tree.Tree, error) {
	return bucket.NewS3(ctx, f.Agent, top.host)
}

func (f *Finder) openAzure(_ context.Context, top Location) (tree.Tree, error) {
	return bucket.NewAzure(f.Agent, top.host)
}

func (f *Finder) openServer(ctx context.Context, top Location) (tree.Tree, error) {
	peer, err := top.Connect(ctx, f.Agent, f.config)
	if err != nil {
		return nil, err
	}
	return f.dialer.Greet(ctx, peer)
}

// splitLocal chooses the tree for a local path. The user has spelled this one out, so its links may lead
// anywhere. The tree is its parent, which lets the files of a shell's pattern share batches.
func splitLocal(path string, how tree.Lookup) (top, name string) {
	if how != tree.Itself {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
	}
	top, name = filepath.Split(strings.TrimRight(path, "/"))
	top = cmp.Or(top, ".")
	if name == "" || name == "." || name == ".." {
		return path, "."
	}
	if errors.Is(unix.Access(top, unix.R_OK), fs.ErrPermission) {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			return path, "."
		}
	}
	return top, name
}

// Fallbacks returns why servers are not reached by the best transport. Where shared memory could not have worked,
// it is left out.
func (f *Finder) Fallbacks() (causes []string) {
	for _, t := range f.trees {
		server, ok := t.(*remote.Tree)
		if !ok || server.Peer().Fallback() == nil {
			continue
		}
		near := runtime.GOOS == "linux" && (server.SameNetwork || (server.SameKernel && f.config.SocketDir != ""))
		for cause := range strings.SplitSeq(server.Peer().Fallback().Error(), "; ") {
			if near || !strings.HasPrefix(cause, "shm: ") {
				causes = append(causes, cause)
			}
		}
	}
	slices.Sort(causes)
	return slices.Compact(causes)
}
