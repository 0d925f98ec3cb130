package cp

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// A destination is the last argument of cp.
type destination struct {
	location location.Location
	location.Resolved
	exists bool
	shared bool  // by several sources
	hidden error // why it is not known whether it exists

	// Entries are made below dir. That is the location itself, or else its parent, where it is called name.
	dir, name string
}

func (c *Copier) findDestination(ctx context.Context, p location.Location, sources []location.Location) (destination, error) {
	resolved, err := c.Finder.Find(ctx, p, tree.Follow)
	// A link to a file is replaced, since it may have come with an earlier copy. Only a plain local copy
	// writes through it, as cp does.
	replacesLink := p.Scheme == "" && (c.Recursive || c.Links == KeepLinks || sources[0].Scheme != "")
	if replacesLink && !resolved.Mode.IsDir() && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		resolved, err = c.Finder.Find(ctx, p, tree.Itself)
	}
	d := destination{location: p, Resolved: resolved, exists: err == nil, shared: len(sources) > 1, dir: resolved.Path}
	if errors.Is(err, fs.ErrNotExist) && resolved.Tree != nil {
		err = d.checkParent(ctx)
	}
	if p.IsBucket() && resolved.Tree != nil && errors.Is(err, ferry.ErrDenied) && !objectstore.RefusesEverything(err) {
		d.hidden, err = err, nil // the right to PUT is enough
	}
	if err == nil && d.shared && !d.isDirectory() {
		err = errors.New("several sources need a directory that exists")
	}
	return d, err
}

// checkParent checks that a destination that does not exist could, and finds its lineage.
func (d *destination) checkParent(ctx context.Context) error {
	prefix := d.location.IsBucket()
	if !prefix {
		// Anything but a link has been made since the first look, as by another copy.
		if found, err := d.Tree.Stat(ctx, d.Path, tree.Itself); err == nil && found.IsLink() {
			return errors.New("it is a symbolic link that leads nowhere")
		} else if d.location.Name() == "." {
			return err
		}
	}
	for above := path.Dir(d.Path); ; above = path.Dir(above) {
		parent, err := d.Tree.Stat(ctx, above, tree.Directory)
		if prefix && errors.Is(err, ferry.ErrDenied) { // we may have no right above our prefix
			return nil
		}
		d.Lineage = parent.Lineage
		if !prefix || !errors.Is(err, fs.ErrNotExist) || above == "." {
			return err
		}
	}
}

// isDirectory takes a prefix for one even if it is empty, since that is how a bucket's come about.
func (d *destination) isDirectory() bool {
	return d.Mode.IsDir() || (d.location.IsBucket() && d.location.MustBeDirectory())
}

// chooseTarget decides, as cp would, where a source goes below d.dir. It also returns the origin that marks a
// directory which this copy makes, so that a second copy resumes it rather than copy into it.
func (d *destination) chooseTarget(from location.Location, source tree.Info) (target, origin string, err error) {
	mark := strconv.FormatUint(tree.Identify(from.Identity()), 16)
	isCopy := d.Origin == mark
	if d.location.IsBucket() { // there the mark stays, and holds from any host or working directory
		mark = tree.Fingerprint(from.Name())
		isCopy = isCopy || d.Origin == mark
	}
	mayBecomeCopy := source.Mode.IsDir() && !d.shared && d.Path != "."
	switch {
	case mayBecomeCopy && d.hidden != nil && from.Name() != ".":
		return "", "", fmt.Errorf("where it goes depends on whether the prefix exists, which cannot be seen: %w; to put what it holds in the prefix, copy %q",
			d.hidden, strings.TrimSuffix(from.String(), "/")+"/.")
	case mayBecomeCopy && (!d.exists || isCopy):
		target, origin = d.becomeCopy(), mark
	case d.isDirectory():
		target = from.Name()
	case source.Mode.IsDir():
		return "", "", errors.New("a directory cannot replace a file")
	case d.location.MustBeDirectory():
		return "", "", syscall.ENOTDIR
	default:
		target = d.becomeCopy()
	}
	return target, origin, d.checkDistinct(target, source)
}

// becomeCopy makes the destination the copy itself, rather than the directory that gets it.
func (d *destination) becomeCopy() (target string) {
	d.dir, d.name = path.Dir(d.Path), path.Base(d.Path)
	return d.name
}

var (
	errSame       = errors.New("they are the same file")
	errIntoItself = errors.New("a directory cannot be copied into itself")
)

func (d *destination) checkDistinct(target string, source tree.Info) error {
	same := source.Lineage[0]
	if d.name == "" && target != "." && len(source.Lineage) > 1 && path.Base(source.Path) == target {
		same = source.Lineage[1] // it would be copied to the directory that it is in
	}
	switch {
	case d.exists && d.Lineage[0] == same:
		return errSame
	case source.Mode.IsDir() && slices.Contains(d.Lineage, source.Lineage[0]):
		return errIntoItself
	}
	return nil
}

// reconnect is for another attempt, which must go where the first did.
func (d *destination) reconnect(ctx context.Context, finder *location.Finder) error {
	if d.location.Scheme != location.Ferry {
		return nil
	}
	resolved, err := finder.Find(ctx, d.location, tree.Itself)
	if resolved.Tree == nil {
		return err
	}
	d.Tree = resolved.Tree
	return nil
}

// locationOf returns the location at a path below d.dir.
func (d *destination) locationOf(below string) location.Location {
	if d.name != "" {
		below = path.Clean("./" + strings.TrimPrefix(below, d.name))
	}
	return d.location.Join(below)
}
