package cp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// A source is one of the arguments of cp, or what a link leads to, and where it goes.
type source struct {
	location location.Location
	location.Resolved
	target, origin string

	links []tree.Entry // those of its listing that are to be followed
	above *source      // if it is what such a link leads to
}

// list queues a source, and all that it holds.
func (c *Copier) list(ctx context.Context, queue *batchQueue, p location.Location) error {
	how := tree.Follow
	if c.Recursive || c.Links == KeepLinks {
		how = tree.Itself
	}
	resolved, err := c.Finder.Find(ctx, p, how)
	if err != nil {
		if resolved.Tree == nil {
			return fmt.Errorf("cannot read %q: %w", p, err)
		}
		return c.failToRead(ctx, p, err)
	}
	s := &source{location: p, Resolved: resolved}
	if s.IsLink() {
		top := s.Entry
		top.Path = "."
		follow, err := c.follows(ctx, s, top)
		if follow {
			s.Resolved, err = c.resolve(ctx, p, resolved)
		}
		if err != nil {
			return c.failToRead(ctx, p, err)
		}
	}
	if err := c.assignTarget(ctx, queue, s); err != nil {
		c.fail(fmt.Errorf("cannot copy %q to %q: %w", p, c.dst.location, err))
		return nil
	}
	c.recordVia(s.Tree, c.dst.Tree)
	return c.walk(ctx, queue, s)
}

// failToRead returns an error only if there is no use in going on.
func (c *Copier) failToRead(ctx context.Context, p location.Location, cause error) error {
	err := fmt.Errorf("cannot read %q: %w", p, cause)
	if isFatal(ctx, err) {
		return err
	}
	c.fail(err)
	return nil
}

// walk is list for a source that has its target.
func (c *Copier) walk(ctx context.Context, queue *batchQueue, s *source) error {
	if s.target != "." { // a directory that was there keeps its own mode and time
		top := s.Entry
		top.Path = "."
		if err := c.add(ctx, queue, s, top); err != nil || !s.Mode.IsDir() {
			return err
		}
		if s.origin != "" { // it must be made with its mark, before anything is put in it
			if err := queue.drain(ctx); err != nil || c.Failed.Load() > 0 {
				return err
			}
		}
	}
	for e, err := range s.Tree.List(ctx, s.Path, true) {
		if err != nil {
			return fmt.Errorf("cannot list %q: %w", s.location, err)
		}
		if e.Path == "." && e.Err == nil {
			e.Err = errors.New("its listing holds the directory itself")
		}
		if err := c.add(ctx, queue, s, e); err != nil {
			return err
		}
	}
	// These wait until the listing is over, since a server holds only so many at once.
	for _, link := range s.links {
		if err := c.follow(ctx, queue, s, link); err != nil {
			return err
		}
	}
	return nil
}

// assignTarget finds the source's target, unless cp would refuse to copy it there.
func (c *Copier) assignTarget(ctx context.Context, queue *batchQueue, s *source) (err error) {
	if s.Mode.IsDir() && !c.Recursive {
		return errors.New("it is a directory, and -r was not given")
	}
	s.target, s.origin, err = c.dst.chooseTarget(s.location, s.Info)
	if err != nil {
		return err
	}
	if s.IsLink() && s.location.Scheme != "" && c.dst.name != "" { // or a second copy would follow it anywhere
		return errors.New("a remote symbolic link can be copied only into a directory")
	}
	wasDirectory, taken := queue.targets[s.target]
	switch {
	case taken && (!wasDirectory || !s.Mode.IsDir()):
		return errors.New("an earlier source has the same name")
	case taken || s.target == "." || queue.targets["."]:
		err = queue.drain(ctx) // directories merge, and the later one wins
	}
	queue.targets[s.target] = s.Mode.IsDir()
	return err
}

// add takes an entry whose path starts from the source. This is where a listing stops being trusted.
func (c *Copier) add(ctx context.Context, queue *batchQueue, s *source, e tree.Entry) error {
	if e.Err == nil && e.IsSpecial() {
		e.Err = tree.ErrSpecial
	}
	if e.Err == nil {
		e.Err = cmp.Or(tree.CheckPath(e.Path), tree.CheckPath(path.Join(s.Path, e.Path)), tree.CheckPath(path.Join(s.target, e.Path)))
	}
	if e.Err == nil && e.IsLink() && e.Path != "." {
		var follow bool
		follow, e.Err = c.follows(ctx, s, e)
		if follow {
			s.links = append(s.links, e)
			return nil
		}
	}
	if e.Err != nil {
		c.fail(fmt.Errorf("cannot read %q: %w", s.location.Join(e.Path), e.Err))
		return ctx.Err()
	}
	c.Listed.Add(e.Size)
	e.Compare = false
	return queue.add(ctx, item{s, e})
}
