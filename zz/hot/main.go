package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const bounces = 300

func main() {
	ctx := context.Background()
	cfg := ferry.Config{}
	if os.Getenv("TCP") != "" {
		cfg.Transports = []ferry.Transport{ferry.TCP()}
	}
	a := must(ferry.NewAgent(map[bool]string{true: "c", false: "p"}[os.Args[1] == "child"], cfg))
	buf := must(unix.Mmap(-1, 0, 64<<20, 3, unix.MAP_PRIVATE|unix.MAP_ANON))
	for i := 0; i < len(buf); i += 4096 {
		buf[i] = 1
	}
	reg := must(a.Register(buf))
	if os.Args[1] == "child" {
		w := (*atomic.Uint32)(unsafe.Pointer(&must(unix.Mmap(3, 0, 4096, 3, unix.MAP_SHARED))[0]))
		s := must(a.Share(reg.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
		fmt.Println(a.Ticket(), s.Name())
		if p := os.Getenv("PROF"); p != "" {
			pprof.StartCPUProfile(must(os.Create(p + ".owner")))
		}
		for {
			n := must(a.NextNotification(ctx))
			if len(n.Data) == 1 {
				pprof.StopCPUProfile()
				return
			}
			if len(n.Data) == 2 {
				for range bounces {
					for w.Load()&1 == 0 {
					}
					w.Add(1)
				}
			}
		}
	}
	fd := must(unix.MemfdCreate("x", 0))
	unix.Ftruncate(fd, 4096)
	w := (*atomic.Uint32)(unsafe.Pointer(&must(unix.Mmap(fd, 0, 4096, 3, unix.MAP_SHARED))[0]))
	c := exec.Command(os.Args[0], "child")
	c.ExtraFiles, c.Stderr = []*os.File{os.NewFile(uintptr(fd), "")}, os.Stderr
	out := must(c.StdoutPipe())
	c.Start()
	f := strings.Fields(must(bufio.NewReader(out).ReadString('\n')))
	p := must(a.Connect(ctx, f[0]))
	rem := must(p.Open(ctx, f[1]))
	line := func() float64 {
		p.Notify(ctx, []byte("LL"))
		var t time.Time
		for i := range bounces {
			if i == 20 {
				t = time.Now()
			}
			w.Add(1)
			for w.Load()&1 == 1 {
			}
		}
		return time.Since(t).Seconds() * 1e6 / (bounces - 20)
	}
	if p := os.Getenv("PROF"); p != "" {
		pprof.StartCPUProfile(must(os.Create(p)))
	}
	res := map[string][]float64{}
	for end := time.Now().Add(must(time.ParseDuration(os.Args[1]))); time.Now().Before(end); {
		for _, name := range os.Args[2:] {
			size := int64(must(strconv.Atoi(strings.TrimSuffix(name[1:], "k"))))
			if name[len(name)-1] == 'k' {
				size <<= 10
			}
			d, s := rem.Range(0, size), reg.Range(0, size)
			if name[0]|32 == 'r' {
				d, s = s, d
			}
			var o ferry.CopyOptions
			if name[0] >= 'a' {
				o.Notify = []byte("complete")
			}
			r := must(a.Prepare(d, s))
			n := int(20 + 20e6/(size+10000))
			l := line()
			var t time.Time
			for i := range n {
				if i == n/3 {
					t = time.Now()
				}
				r.Start(ctx, o)
				if err := r.Wait(); err != nil {
					panic(err)
				}
			}
			us := time.Since(t).Seconds() * 1e6 / float64(n-n/3)
			if l2 := line(); (l > .25) == (l2 > .25) && l < 1 {
				k := fmt.Sprint(l > .25)
				res[k+name], res[k] = append(res[k+name], us), append(res[k], l)
			}
		}
	}
	pprof.StopCPUProfile()
	p.Notify(ctx, []byte("q"))
	c.Wait()
	med := func(v []float64) float64 { slices.Sort(v); return append(v, 0)[len(v)/2] }
	for k, where := range []string{"near", "far "} {
		if k := fmt.Sprint(k == 1); len(res[k]) > len(os.Args) {
			fmt.Printf("%s n=%-4d line %.3f", where, len(res[k])/(len(os.Args)-2), med(res[k]))
			for _, name := range os.Args[2:] {
				fmt.Printf(" %s %.2f", name, med(res[k+name]))
			}
			fmt.Println()
		}
	}
}
