package launch

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// An environment looks up variables. A blank one counts as not set.
type environment func(name string) string

func (env environment) get(name string) string { return strings.TrimSpace(env(name)) }

// firstSet returns a name, or "" if none is set.
func (env environment) firstSet(names ...string) string {
	for _, name := range names {
		if env.get(name) != "" {
			return name
		}
	}
	return ""
}

func (env environment) number(name string, least int) (int, error) {
	n, err := strconv.Atoi(env.get(name))
	if err != nil || n < least {
		return 0, env.malformed(name, fmt.Sprintf("a whole number of at least %d", least))
	}
	return n, nil
}

func (env environment) show(name string) string { return fmt.Sprintf("%s=%.200q", name, env(name)) }

func (env environment) malformed(name, want string) error {
	return errs.New(errs.ErrRange, "%s is not %s", env.show(name), want)
}

func (env environment) lacks(missing, present string) error {
	return errs.New(errs.ErrNotFound, "%s needs %s to be set too", env.show(present), missing)
}
