package rails

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func addresses(list string) (all []netip.Prefix) {
	for field := range strings.FieldsSeq(list) {
		prefix, _ := netip.ParsePrefix(field) // "-" is a NIC with no address
		all = append(all, prefix)
	}
	return all
}

func TestWhichNICsFormRails(t *testing.T) {
	for name, c := range map[string]struct{ here, there, want string }{
		"no addresses":      {"- - -", "- - -", "[{0 0} {1 1} {2 2}]"},
		"fewer there":       {"- - - -", "- -", "[{0 0} {1 1} {2 0} {3 1}]"},
		"one subnet":        {"10.0.0.1/24 10.0.0.2/24", "10.0.0.3/24 10.0.0.4/24", "[{0 0} {1 1}]"},
		"another order":     {"10.0.0.1/24 10.0.1.1/24", "10.0.1.2/24 10.0.0.2/24", "[{0 1} {1 0}]"},
		"routed":            {"10.0.0.1/31 10.0.1.1/31", "10.1.0.1/31 10.1.1.1/31", "[{0 0} {1 1}]"},
		"a missing NIC":     {"10.0.0.1/24 10.0.1.1/24 10.0.2.1/24", "10.0.0.2/24 10.0.2.2/24", "[{0 0} {2 1} {1 0}]"},
		"two to one subnet": {"10.0.0.1/24 10.0.1.1/24 10.0.1.3/24", "10.0.0.2/24 10.0.1.2/24", "[{0 0} {1 1} {2 1}]"},
	} {
		if got := fmt.Sprint(match(addresses(c.here), addresses(c.there))); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
