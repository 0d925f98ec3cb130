package hostaddr

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

var isHostName = regexp.MustCompile(`^\w[\w.-]{0,252}$`).MatchString

// IsHost reports whether text is an IP address, or has the form of a host's name.
func IsHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || isHostName(text)
}

// Split takes a host or a host:port to advertise apart. The port is zero if there is none.
func Split(text string) (host string, port uint16, err error) {
	host = strings.TrimSpace(text)
	if h, p, splitErr := net.SplitHostPort(host); splitErr == nil {
		var number uint64
		number, err = strconv.ParseUint(p, 10, 16)
		host, port = h, uint16(number)
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	ip, _ := netip.ParseAddr(host)
	if err != nil || ip.IsUnspecified() || ip.Zone() != "" || !IsHost(host) {
		return "", 0, errs.InField("Advertise", errs.New(errs.ErrRange, "cannot advertise %.300q, which is not a host or host:port that a peer could dial", text))
	}
	return host, port, nil
}

// SplitEndpoint takes one of etcd's apart: host:port, with http:// or https:// in front or not. The scheme is in
// lower case.
func SplitEndpoint(endpoint string) (scheme, address string, ok bool) {
	address = endpoint
	if before, after, found := strings.Cut(endpoint, "://"); found {
		scheme, address = strings.ToLower(before), after
		if scheme != "http" && scheme != "https" {
			return "", "", false
		}
	}
	address = strings.TrimSuffix(address, "/")
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	isSocket := host == "unix" || host == "unixs" // to etcd's client
	return scheme, address, splitErr == nil && portErr == nil && number != 0 && !isSocket && IsHost(host)
}
