package tree

import (
	"path"
	"regexp"
)

// A Hugging Face cache has two kinds of link. Each file of REPO/snapshots/REVISION leads to one in REPO/blobs, which
// may lead on to one in the blobs directory that all repositories share.
var (
	toRepositoryBlob = regexp.MustCompile(`^((?:\.\./)+)\.\./blobs/\w[\w.-]*$`)
	toSharedBlob     = regexp.MustCompile(`^\.\./\.\./blobs/[0-9a-f]{2}/[0-9a-f]{64}$`)
)

// MayLeadToBlob reports whether a link with this target could be one of a Hugging Face cache.
func MayLeadToBlob(target string) bool {
	return toRepositoryBlob.MatchString(target) || toSharedBlob.MatchString(target)
}

// LeadsToBlob reports whether a link in dir is one of a Hugging Face cache. There must be no link on the way to dir.
func LeadsToBlob(dir, target string) bool {
	if climb := toRepositoryBlob.FindStringSubmatch(target); climb != nil {
		return path.Base(path.Join(dir, climb[1])) == "snapshots"
	}
	return toSharedBlob.MatchString(target) && path.Base(dir) == "blobs"
}
