package etcd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

// Config says how to reach etcd. Only Endpoints is required.
type Config struct {
	// Endpoints are members of one cluster, each as host:port, http://host:port or https://host:port. An
	// element may hold several, with commas between them.
	Endpoints []string
	// TLS holds the authorities to trust, and a client certificate if etcd asks for one. If it is set or any
	// endpoint is https, then TLS is used with every endpoint, and an http one is an error.
	TLS *tls.Config
	// Username and Password are for an etcd that has authentication enabled. Give both or neither.
	Username, Password string
	// Prefix begins every key. Agents see only those with the same one. The default is "/ferry".
	Prefix string
	// Lease is how long an entry outlasts an agent that has died. It is rounded up to whole seconds, and etcd
	// has a minimum of its own, usually 2 s. The default is 10 s, and the most is a day.
	Lease time.Duration
	// Timeout is how long Open, Agents and the publishing of a new agent keep trying while etcd does not
	// answer. Waiting for a dead agent's lease to run out does not count. The default is 5 s.
	Timeout time.Duration
}

const (
	defaultPrefix  = "/ferry"
	defaultLease   = 10 * time.Second
	defaultTimeout = 5 * time.Second
	maxLease       = 24 * time.Hour
	maxTimeout     = 365 * 24 * time.Hour // as good as none, and safe to double
)

// withDefaults checks the configuration, and returns it with its defaults and with endpoints of the form host:port.
func (c Config) withDefaults() (Config, error) {
	switch {
	case (c.Username == "") != (c.Password == ""):
		return c, errors.New("a user name and a password go together, and only one is given")
	case c.Lease < 0 || c.Lease > maxLease:
		return c, errs.New(errs.ErrRange, "a lease of %v is not between 0 and %v", c.Lease, maxLease)
	case c.Timeout < 0:
		return c, errs.New(errs.ErrRange, "a timeout of %v is negative", c.Timeout)
	}
	c.Prefix = strings.TrimRight(cmp.Or(c.Prefix, defaultPrefix), "/")
	c.Lease = (cmp.Or(c.Lease, defaultLease) + time.Second - 1).Truncate(time.Second)
	c.Timeout = min(cmp.Or(c.Timeout, defaultTimeout), maxTimeout)

	var secure bool
	var err error
	c.Endpoints, secure, err = parseEndpoints(c.Endpoints, c.TLS != nil)
	if secure && c.TLS == nil {
		c.TLS = new(tls.Config)
	}
	return c, err
}

// parseEndpoints returns each endpoint as host:port, and whether they need TLS. The schemes must not reach the
// client, which goes by the first alone and drops TLS if that is http.
func parseEndpoints(endpoints []string, hasTLS bool) (addresses []string, secure bool, err error) {
	all := strings.Join(endpoints, ",")
	if strings.Contains(all, "@") {
		return nil, false, errors.New("an endpoint must not hold a user name or a password")
	}
	secure = hasTLS
	var plain string
	for endpoint := range strings.SplitSeq(all, ",") {
		endpoint = strings.TrimSpace(endpoint)
		if endpoint == "" {
			continue
		}
		scheme, address, ok := hostaddr.SplitEndpoint(endpoint)
		switch {
		case !ok:
			return nil, false, fmt.Errorf("the endpoint %q is not host:port, http://host:port or https://host:port", endpoint)
		case scheme == "https":
			secure = true
		case scheme == "http":
			plain = endpoint
		}
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	switch {
	case len(addresses) == 0:
		return nil, false, errors.New("no endpoint is given")
	case secure && plain != "":
		return nil, false, fmt.Errorf("the endpoint %q is plain http, but TLS is configured or another is https", plain)
	}
	return addresses, secure, nil
}
