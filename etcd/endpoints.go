package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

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
