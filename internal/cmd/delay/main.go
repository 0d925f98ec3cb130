// Delay stands in front of a plain HTTP server, such as a local S3, and holds each request back for a
// fixed time, as a distant service would:
//
//	go run ./internal/cmd/delay --listen 127.0.0.1:9020 --to 127.0.0.1:9000 --delay 20ms
//
// It passes every byte on as it is, so signatures hold, and it leaves replies to the kernel to forward.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "the address to listen on")
	to := flag.String("to", "", "the server's host and port")
	delay := flag.Duration("delay", 20*time.Millisecond, "the time that is added to each request")
	flag.Parse()
	if flag.NArg() > 0 || *to == "" {
		flag.Usage()
		os.Exit(2)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(serve(listener, *to, func() { time.Sleep(*delay) }))
}

func serve(listener net.Listener, to string, hold func()) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go relay(client, to, hold)
	}
}

func relay(client net.Conn, to string, hold func()) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		defer server.Close()
		_ = passRequests(server, client, hold)
	}()
	_, _ = io.Copy(client, server)
}

// passRequests parses the stream only to find where each request begins. So a request is held once, however
// long its body, and even if it waits for "100 Continue".
func passRequests(server io.Writer, client io.Reader, hold func()) error {
	arriving := bufio.NewReader(client)
	passed := bufio.NewReaderSize(io.TeeReader(arriving, server), 256<<10)
	for {
		if _, err := arriving.Peek(1); err != nil {
			return err
		}
		hold()
		request, err := http.ReadRequest(passed)
		if err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return err
		}
	}
}
