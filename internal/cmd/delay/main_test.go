package main

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestEachRequestIsHeldOnceBeforeTheServerSeesIt(t *testing.T) {
	var held, seen atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) != held.Load() {
			t.Errorf("request %d came after %d delays", seen.Load(), held.Load())
		}
		_, _ = w.Write(Must(io.ReadAll(r.Body)))
	}))
	defer server.Close()
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	Begin(func() error { return serve(listener, server.Listener.Addr().String(), func() { held.Add(1) }) })

	transport := &http.Transport{ExpectContinueTimeout: Patience}
	defer transport.CloseIdleConnections()
	for _, c := range []struct {
		size          int
		chunked, asks bool
	}{{size: 0}, {size: 3 << 20}, {size: 3 << 20, asks: true}, {size: 100_000, chunked: true}, {size: 1}} {
		body := Noise(1, c.size)
		request := Must(http.NewRequestWithContext(Context(t), http.MethodPut, "http://"+listener.Addr().String(), bytes.NewReader(body)))
		if c.chunked {
			request.ContentLength = -1
		}
		if c.asks {
			request.Header.Set("Expect", "100-continue")
		}
		reply := Must(transport.RoundTrip(request))
		WantBytes(t, Must(io.ReadAll(reply.Body)), body)
		Check(t, reply.Body.Close())
	}
}
