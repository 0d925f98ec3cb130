package nixl

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestChecksumParametersAreHonoured(t *testing.T) {
	var sent, asked atomic.Bool
	store := s3test.Fake(t, func(store http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				sent.Store(r.Header.Get("Content-Md5")+r.Header.Get("X-Amz-Checksum-Crc32") != "")
			} else {
				asked.Store(r.Header.Get("X-Amz-Checksum-Mode") != "")
			}
			store.ServeHTTP(w, r)
		})
	})
	for _, c := range []struct {
		variable, req, resp string
		sent, asked         bool
	}{
		{"", "", "", true, true},
		{"", "required", "", false, true},
		{"", "", "required", true, false},
		{"when_required", "", "", false, false},
		{"when_required", "supported", "supported", true, true},
	} {
		store.Setenv(t, "AWS_REQUEST_CHECKSUM_CALCULATION="+c.variable, "AWS_RESPONSE_CHECKSUM_VALIDATION="+c.variable)
		a := start(t, "agent")
		Check(t, a.UseBucket(map[string]string{"bucket": store.Bucket, "req_checksum": c.req, "resp_checksum": c.resp}))
		rows := []addr.Row{{Len: 100, Device: 1}}
		Check(t, a.Register(addr.Registration{Kind: addr.Object, Rows: rows, Texts: []string{"key"}, Backends: ucx}))
		memory := a.register(a.alloc(Noise(1, 100)))
		Check(t, a.run(Must(a.Prepare(Must(a.List("agent", addr.Object, rows)), Must(a.List("", addr.DRAM, rowsOf(memory)))))))
		read, _ := a.prepareRead("agent", addr.Object, rows)
		Check(t, a.run(read))
		if sent.Load() != c.sent || asked.Load() != c.asked {
			t.Errorf("%+v: a checksum was sent: %v; one was asked for: %v", c, sent.Load(), asked.Load())
		}
	}
}

func TestConcurrencyFollowsItsParameters(t *testing.T) {
	for want, params := range map[int]map[string]string{
		0:   {},
		64:  {"concurrency": "64", "throughput_target_gbps": "100"},
		148: {"throughput_target_gbps": "100"},
	} {
		if got := Must(concurrencyOf(params)); got != want {
			t.Errorf("%v gives %d", params, got)
		}
	}
}

func TestBadBucketParametersAreNamed(t *testing.T) {
	s3test.Fake(t, nil).Setenv(t)
	for name, value := range map[string]string{"req_checksum": "never", "resp_checksum": "1", "concurrency": "1025", "throughput_target_gbps": "2.5"} {
		WantError(t, start(t, "agent").UseBucket(map[string]string{"bucket": "bucket", name: value}), nil, name, value)
	}
}
