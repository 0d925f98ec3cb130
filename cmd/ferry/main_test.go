package main

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAMisspeltCommandGetsASuggestionInPlainText(t *testing.T) {
	for typed, want := range map[string]string{
		"doctr":               `unknown command "doctr" for "ferry"; did you mean doctor?`,
		"doctr --format json": `unknown command "doctr" for "ferry"; did you mean doctor?`,
		"bench allreduse":     `unknown command "allreduse" for "ferry bench"; did you mean allreduce?`,
		"xylophone":           `unknown command "xylophone" for "ferry"; "ferry help" lists them`,
	} {
		var printed strings.Builder
		printError(&printed, execute(t.Context(), rootCommand(), strings.Fields(typed)))
		WantBytes(t, []byte(printed.String()), []byte("Error: "+want+"\n"))
	}
}

func TestJoinedErrorsShareALineAndANamesLineBreakIsEscaped(t *testing.T) {
	var printed strings.Builder
	inner := errors.Join(errors.New("first"), errors.New("no file a\nb"))
	printError(&printed, fmt.Errorf("copy: %w", errors.Join(fmt.Errorf("%w: %w", errors.New("kind"), inner), errors.New("last"))))
	WantBytes(t, []byte(printed.String()), []byte(`Error: copy: kind: first; no file a\nb; last`+"\n"))
}

func TestEtcdIsDialedDirectlyWhateverProxyIsSet(t *testing.T) {
	t.Parallel()
	etcd, proxy := Closing(t, Must(net.Listen("tcp", "127.0.0.1:0"))), Closing(t, Must(net.Listen("tcp", "127.0.0.1:0")))
	// A proxy is never used for 127.0.0.1. This reaches the same listener, and is not exempt.
	endpoint := strings.Replace(etcd.Addr().String(), "127.0.0.1", "0.0.0.0", 1)
	env := []string{"FERRY_ETCD_ENDPOINTS=" + endpoint, "HTTPS_PROXY=http://" + proxy.Addr().String(), "NO_PROXY=", "no_proxy="}
	command := terminal{T: t, env: env}.ferry("ls", "ferry://name/")
	Check(t, command.Start())
	defer func() { _, _ = command.Process.Kill(), command.Wait() }()
	Check(t, Await(t, Begin(func() error {
		conn, err := etcd.Accept()
		if err != nil {
			return err
		}
		return conn.Close()
	}), "a call to etcd"))
}
