package cp

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// A LinkPolicy says what becomes of symbolic links.
type LinkPolicy uint8

const (
	// CheckLinks keeps the links that will lead where they did. Of the others, it follows those of a Hugging Face
	// cache and refuses the rest.
	CheckLinks LinkPolicy = iota
	// FollowLinks is -L.
	FollowLinks
	// KeepLinks is -P.
	KeepLinks
)

// follows decides for a link whose path starts from the source.
func (c *Copier) follows(ctx context.Context, s *source, link tree.Entry) (bool, error) {
	switch {
	case c.Links != CheckLinks:
		return c.Links == FollowLinks, nil
	case path.IsAbs(link.Target) || (c.staysInside(s, link) && !hasDotDotAfterLink(ctx, s, link)):
		return false, nil
	case link.Cached:
		return true, nil
	}
	return false, fmt.Errorf("it is a link to %q, outside what is being copied; give -L to copy what links lead to, or -P to keep them as links", link.Target)
}

// staysInside reports whether a relative link leads into its source, or into another that lies beside that both
// before and after the copy.
func (c *Copier) staysInside(s *source, link tree.Entry) bool {
	target := path.Join(link.Path, "..", link.Target)
	if filepath.IsLocal(target) {
		return true
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(target, "../"), "/")
	return name != ".." && c.dst.shared && s.location.Name() != "." && c.siblings[path.Join(s.location.Identity(), "..", name)]
}

// hasDotDotAfterLink reports whether a target has ".." after another link, so that its spelling does not show where it leads.
func hasDotDotAfterLink(ctx context.Context, s *source, link tree.Entry) bool {
	at, descended := path.Join(s.Path, link.Path, ".."), false
	for name := range strings.SplitSeq(link.Target, "/") {
		if name == ".." && descended {
			if info, err := s.Tree.Stat(ctx, at, tree.Itself); err == nil && info.IsLink() {
				return true
			}
		}
		at, descended = path.Join(at, name), descended || (name != ".." && name != "." && name != "")
	}
	return false
}

func siblingsOf(sources []location.Location) map[string]bool {
	siblings := make(map[string]bool)
	for _, p := range sources {
		if p.Name() != "." {
			siblings[path.Clean(p.Identity())] = true
		}
	}
	return siblings
}

func (c *Copier) resolve(ctx context.Context, p location.Location, link location.Resolved) (location.Resolved, error) {
	resolved, err := c.Finder.Follow(ctx, p, link)
	if err == nil && resolved.IsLink() {
		err = errors.New("the server has not followed it")
	}
	if err != nil {
		err = fmt.Errorf("following its link to %q: %w", link.Target, err)
	}
	return resolved, err
}

// follow copies what a link in s leads to, under the link's name.
func (c *Copier) follow(ctx context.Context, queue *batchQueue, s *source, link tree.Entry) (err error) {
	next := &source{location: s.location.Join(link.Path), target: path.Join(s.target, link.Path), above: s}
	link.Path = path.Join(s.Path, link.Path)
	next.Resolved, err = c.resolve(ctx, next.location, location.Resolved{Tree: s.Tree, Info: tree.Info{Entry: link}})
	if err == nil && next.Mode.IsDir() {
		err = c.checkFinite(ctx, next, path.Dir(link.Path))
	}
	if err != nil {
		return c.failToRead(ctx, next.location, err)
	}
	return c.walk(ctx, queue, next)
}

// checkFinite refuses a directory whose copy would have no end, because it holds the link in dir that has led to it, an
// earlier link on the way, or the destination.
func (c *Copier) checkFinite(ctx context.Context, s *source, dir string) error {
	parent, err := s.above.Tree.Stat(ctx, dir, tree.Directory)
	if err != nil {
		return err
	}
	around := parent.Lineage
	for above := s.above; above != nil; above = above.above {
		around = append(around, above.Lineage...)
	}
	if slices.Contains(around, s.Lineage[0]) {
		return errors.New("it is a link to a directory that it is in")
	}
	dst, _ := c.dst.Tree.Stat(ctx, c.dst.Path, tree.Directory) // it may have been made since it was looked up
	if slices.Contains(dst.Lineage, s.Lineage[0]) || slices.Contains(c.dst.Lineage, s.Lineage[0]) {
		return errIntoItself
	}
	return nil
}
