// Package location turns the arguments of the file commands into trees, and paths in them.
package location

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// The schemes of locations. A local path has none.
const (
	Ferry = "ferry"
	S3    = "s3"
	Azure = "az"
)

// A scheme is one kind of location.
type scheme struct {
	// parseHost checks what comes between "://" and the path.
	parseHost func(*Location) error
	open      func(f *Finder, ctx context.Context, top Location) (tree.Tree, error)
	isBucket  bool
}

var schemes = map[string]scheme{
	"":    {open: (*Finder).openLocal},
	Ferry: {parseHost: (*Location).parseServer, open: (*Finder).openServer},
	S3:    {parseHost: (*Location).parseS3, open: (*Finder).openS3, isBucket: true},
	Azure: {parseHost: (*Location).parseAzure, open: (*Finder).openAzure, isBucket: true},
}

// A Location is a local path, ferry://[CREDENTIAL@]ADDRESSES/PATH, ferry://NAME/PATH, s3://BUCKET/KEY or
// az://CONTAINER/BLOB. Its path is literal: nothing in it is decoded.
type Location struct {
	Scheme string
	host   string // addresses, a name or a bucket
	ticket string
	path   string // as it was typed
}

var (
	schemeOf = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`).FindStringSubmatch
	// hostOf matches a remote path as scp, rsync and rclone spell it. The submatch is the user.
	hostOf = regexp.MustCompile(`^([^/:]+@)?(?:\[[^/]+\]|\w[\w.-]*):[^/]*`).FindStringSubmatch
)

// Parse checks the form of a location. Its errors never quote a credential.
func Parse(text string) (Location, error) {
	scheme := schemeOf(text)
	switch {
	case text == "":
		return Location{}, errors.New("a path is empty")
	case scheme == nil && strings.HasPrefix(text, Ferry+":") && strings.Contains(text, "@"):
		return Location{}, errors.New("a URL must start with ferry://")
	case scheme == nil:
		return Location{path: text}, checkLocal(text)
	}
	p := Location{Scheme: strings.ToLower(scheme[1])}
	p.host, p.path, _ = strings.Cut(text[len(scheme[0]):], "/")
	kind, known := schemes[p.Scheme]
	if !known {
		return Location{}, fmt.Errorf("%s is not ferry://, s3:// or az://; write ./ before a local path that looks like a URL", scheme[0])
	}
	if err := kind.parseHost(&p); err != nil {
		return Location{}, err
	}
	if err := tree.CheckPath(p.inTree()); err != nil {
		return Location{}, fmt.Errorf("%.200q: %w", p, err)
	}
	return p, nil
}

// checkLocal refuses a path that other commands take for something else than a file.
func checkLocal(text string) error {
	if text == "-" {
		return errors.New(`"-" is not a location, since a file is read and written at many offsets at once, which standard input and output do not allow; write ./- for a file of that name`)
	}
	host := hostOf(text)
	if host == nil {
		return nil
	}
	if _, err := os.Lstat(host[0]); err == nil && host[1] == "" {
		return nil // such as a name with a time of day in it
	}
	return fmt.Errorf("%q has the form HOST:PATH, and Ferry does not use ssh: run ferry serve on that host and give the ferry:// URL that it prints, or write ./ before a local path",
		anyCredential.ReplaceAllString(text, "CREDENTIAL"))
}

func (p *Location) parseS3() error {
	if p.host == "" || strings.ContainsAny(p.host, "@:") {
		return errors.New("an S3 URL has the form s3://BUCKET/KEY")
	}
	return nil
}

// parseAzure refuses a SAS token, which would otherwise become part of a name and be printed.
func (p *Location) parseAzure() error {
	if p.host == "" || strings.ContainsAny(p.host, "@:.?") || hasSASToken(p.path) {
		return errors.New("an Azure URL has the form az://CONTAINER/BLOB; the account and any SAS token go in AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_URL")
	}
	return nil
}

var hasSASToken = regexp.MustCompile(`\?(.*&)?sig=`).MatchString

func (p *Location) parseServer() error {
	credential, addresses, invited := strings.Cut(p.host, "@")
	if invited {
		p.host, p.ticket = addresses, wire.TicketPrefix+"/"+addresses+"/"+credential
		_, err := wire.ParseTicket(p.ticket)
		return err
	}
	if anyCredential.MatchString(p.host) || (!wire.IsAddress(p.host) && CheckName(p.host) != nil) {
		return errors.New("a Ferry URL has the form ferry://CREDENTIAL@HOST:PORT/PATH, as ferry serve prints it, or ferry://NAME/PATH")
	}
	return nil
}

// URL returns the location at the top of what the agent with this ticket serves.
func URL(ticket string) string {
	fields := strings.Split(ticket, "/")
	return Ferry + "://" + fields[2] + "@" + fields[1] + "/"
}

// IsBucket reports whether the location is in an object store, where a directory is only a prefix of keys.
func (p Location) IsBucket() bool { return schemes[p.Scheme].isBucket }

// inTree returns the path from the top of a server or a bucket.
func (p Location) inTree() string {
	if p.IsBucket() && p.Name() != "." {
		return strings.TrimSuffix(p.path, "/") // to tidy a key would be to name another
	}
	return path.Clean("./" + p.path)
}

// Name returns what a copy of the location is called inside a directory. It is "." for a location that stands
// for what a directory holds, such as "a/." or the top of a server.
func (p Location) Name() string {
	if name := path.Base(p.path); name != ".." && name != "/" {
		return name
	}
	return "."
}

// Identity is the same for a location however it is spelled, and after its server has restarted.
func (p Location) Identity() string {
	if p.Scheme == "" {
		absolute, _ := filepath.Abs(p.path)
		return absolute
	}
	return p.Scheme + "://" + ports.ReplaceAllString(p.host, "$1") + "/" + p.inTree()
}

var ports = regexp.MustCompile(`:\d+(,|$)`)

// MustBeDirectory reports whether the path ends in a way that only a directory's can.
func (p Location) MustBeDirectory() bool { return p.Name() == "." || strings.HasSuffix(p.path, "/") }

// Join returns the location at a path below p.
func (p Location) Join(below string) Location {
	if below != "." {
		if p.path != "" && !strings.HasSuffix(p.path, "/") {
			p.path += "/"
		}
		p.path += below
	}
	return p
}

// String leaves out the credential.
func (p Location) String() string {
	if p.Scheme == "" {
		return p.path
	}
	return p.Scheme + "://" + p.Host() + "/" + p.path
}
