// Package star lets rank 0 of a launcher's job call methods on every rank, itself included. Unlike a group, it goes
// on without ranks that never come, die or fall silent, and it uses no transport: so it can direct the commands that
// test those.
package star

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/topology"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
)

const defaultSilence = 10 * time.Second

// A Config is one rank's settings. A rank that is silent for PeerTimeout is lost.
type Config struct {
	launch.RankInfo
	Timeout time.Duration // how long to wait for the other ranks
	Host    Host
}

// A Host is a running kernel and a network namespace. Containers that have interfaces of their own are hosts of their own.
type Host struct{ ID, Name string }

// FromEnv returns the settings that a launcher has given this process. With no launcher it is the only rank.
func FromEnv(timeout time.Duration) (c Config, err error) {
	c.Timeout, c.Size = timeout, 1
	if launch.Started(os.Getenv) {
		c.RankInfo, err = launch.FromEnv(os.Getenv)
		if c.TLS != nil {
			c.NoSecret = nil
		}
		if err := cmp.Or(err, c.NoRoot, c.NoSecret); err != nil {
			return c, err
		}
	}
	c.Host, err = ThisHost()
	return c, err
}

// ThisHost returns the one that this process is on.
func ThisHost() (Host, error) {
	here, err := topology.Here()
	network, _ := os.Readlink("/proc/self/ns/net") // only Linux has them
	name, _ := os.Hostname()
	return Host{here.Host + network, cmp.Or(name, "unnamed")}, err
}

func (c Config) bootstrap() bootstrap.Config {
	return bootstrap.Config{Rank: c.Rank, Size: c.Size, Root: c.Root, Secret: c.Secret, TLS: c.TLS, Encryption: c.Encryption, Timeout: c.Timeout}
}

func (c Config) silence() time.Duration { return cmp.Or(c.PeerTimeout, defaultSilence) }

// A Job is rank 0's view of the ranks.
type Job struct {
	Ranks  []*Rank // those that came, in order
	Absent error   // names the others, if there are any

	tasks sync.WaitGroup
	reap  func() // waits for the spawned ranks
}

// A Rank is one that rank 0 can call.
type Rank struct {
	Number int
	Host   Host // empty if it was lost before it could say

	link   *link
	client *rpc.Client
}

// Lead is for rank 0, which serves its own calls with the handlers. It returns when every rank has come, or the timeout
// has passed.
func Lead(ctx context.Context, c Config, handlers ...Handler) (*Job, error) {
	j, byNumber := new(Job), make(map[int]*Rank)
	var asking sync.WaitGroup
	arrived := func(number int, conn net.Conn) {
		r := &Rank{Number: number, link: newLink(conn, c.silence())}
		r.client, byNumber[number] = jsonrpc.NewClient(r.link), r
		asking.Go(func() { r.Host, _ = locate.Call(ctx, r, None{}) })
		j.tasks.Go(func() {
			for clock.Sleep(r.link.ctx, c.silence()/4) {
				_, _ = locate.Call(r.link.ctx, r, None{}) // as a heartbeat
			}
		})
	}
	near, far := net.Pipe()
	j.tasks.Go(func() { _ = serve(context.Background(), c, far, handlers) })
	arrived(0, near)

	var err error
	j.Absent, err = bootstrap.Gather(ctx, c.bootstrap(), arrived)
	asking.Wait()
	for number := range c.Size {
		if r := byNumber[number]; r != nil {
			j.Ranks = append(j.Ranks, r)
		}
	}
	if err != nil {
		j.Close()
		return nil, errors.Join(err, j.Absent)
	}
	return j, nil
}

// Close makes [Follow] return nil on every rank. So only rank 0 reports a failure, and no launcher kills it meanwhile.
func (j *Job) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, r := range j.Ranks {
		j.tasks.Go(func() {
			_, _ = dismiss.Call(ctx, r, None{})
			r.Drop(errors.New("the job is over"))
		})
	}
	j.tasks.Wait()
	if j.reap != nil {
		j.reap()
	}
}

// Err returns why the rank is lost, or nil.
func (r *Rank) Err() error {
	if cause := context.Cause(r.link.ctx); cause != nil {
		return fmt.Errorf("rank %d is lost: %w", r.Number, cause)
	}
	return nil
}

// Drop gives the rank up.
func (r *Rank) Drop(cause error) { r.link.end(cause) }

// A Method is the name of a call, with the types of its argument and result. Both travel as JSON.
type Method[Argument, Result any] string

// None is the argument or result of a method that needs none.
type None struct{}

// The methods that every rank has.
const (
	locate  Method[None, Host] = "locate"
	dismiss Method[None, None] = "dismiss"
)

// Call runs the rank's handler. Calls may overlap. Of the handler's error, only the text comes back.
func (m Method[Argument, Result]) Call(ctx context.Context, r *Rank, argument Argument) (result Result, err error) {
	body, err := json.Marshal(argument)
	if err != nil {
		return result, err
	}
	var answer reply
	select {
	case call := <-r.client.Go("Rank.Handle", request{string(m), body}, &answer, make(chan *rpc.Call, 1)).Done:
		if _, isHandlers := errors.AsType[rpc.ServerError](call.Error); isHandlers {
			return result, call.Error
		} else if call.Error != nil {
			r.Drop(call.Error)
			return result, r.Err()
		}
		err = json.Unmarshal(answer.Result, &result)
		return result, err
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
}
