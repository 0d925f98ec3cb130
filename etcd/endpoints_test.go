package etcd

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEndpointsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"a:1":                     "[a:1] false",
		"a:1  , HTTP://b:2/,,a:1": "[a:1 b:2] false",
		"a:1;https://[::1]:2":     "[a:1 [::1]:2] true",
		"etcd-0.etcd_set.svc.:1":  "[etcd-0.etcd_set.svc.:1] false",
	} {
		addresses, secure, err := parseEndpoints(strings.Split(typed, ";"), false)
		Check(t, err)
		if fmt.Sprint(addresses, secure) != want {
			t.Errorf("%q gives %v %v, want %s", typed, addresses, secure, want)
		}
	}
	for _, typed := range []string{
		"", " , ", "a", ":1", "a:", "a:0", "a:65536", "a:http", "::1:2", "a b:1", "a:1 b:2", "http://", "ftp://a:1",
		"unix:1", "unix:///a", "http:/a:1", "http://a:1/v3", "http://a:1,https://b:2", "https://b:2,http://a:1",
	} {
		if addresses, _, err := parseEndpoints([]string{typed}, false); err == nil {
			t.Errorf("%q gives %v", typed, addresses)
		}
	}
}
