package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	seedVariable = "FERRY_TEST_SEED"
	programSteps = 250
	poolCells    = 24
)

// A program is a random sequence of calls on two agents, each of which both shares and copies.
type program struct {
	t        *testing.T
	random   *rand.Rand
	cellSize int
	noise    []byte
	trace    []string

	sides     [2]*Pair // by initiator
	pools     []*pool
	shares    []*modelShare
	transfers []*transfer // by number
	active    []*transfer
	// latestNotified is the number of the last transfer of each side whose notification has come.
	latestNotified [2]int
	succeeded      int
}

// The calls follow from the seed. How they interleave with the transfers does not.
func randomProgramsAgreeWithTheModel(t *testing.T, p *Pair) {
	seed := rand.Uint64()
	if text := os.Getenv(seedVariable); text != "" {
		seed = Must(strconv.ParseUint(text, 10, 64))
	}
	t.Logf("%s=%d", seedVariable, seed)
	for _, cellSize := range []int{1, 777, 4096, 50_000} {
		pair := p.harness.NewPair(t)
		program := &program{
			t: t, random: rand.New(rand.NewPCG(seed, uint64(cellSize))), cellSize: cellSize, noise: Noise(1, cellSize+50_000),
			sides: [2]*Pair{pair, pair.Reversed()}, latestNotified: [2]int{-1, -1},
		}
		program.execute()
	}
}

func (p *program) execute() {
	for side := range 4 {
		p.addPool(side % 2)
	}
	steps := []func(){
		p.addShare, p.addShare, p.addShare, p.start, p.start, p.start, p.start, p.start, p.start, p.start, p.start,
		p.wait, p.wait, p.wait, p.cancel, p.cancel, p.renew, p.closeShare, p.awaitExpiry, p.rarely(p.closeRegion), p.rarely(p.verifyAll),
	}
	for step, least := 0, p.sides[0].rounds(programSteps); step < least || (p.succeeded == 0 && step < 10*programSteps); step++ {
		pick(p, steps)()
		p.readNotifications()
	}
	for len(p.active) > 0 {
		p.wait()
	}
	for _, l := range p.shares {
		Check(p.t, l.Close())
		p.ended(l)
	}
	p.readNotifications()
	for _, side := range p.sides {
		side.Drain()
	}
	p.verifyAll()
	if p.succeeded == 0 {
		p.fail("no copy has succeeded")
	}
}

func pick[T any](p *program, from []T) T { return from[p.random.IntN(len(from))] }

func (p *program) rarely(step func()) func() {
	return func() {
		if p.random.IntN(4) == 0 {
			step()
		}
	}
}

func (p *program) log(format string, args ...any) {
	p.trace = append(p.trace, fmt.Sprintf(format, args...))
}

func (p *program) fail(format string, args ...any) {
	p.t.Fatalf("with cells of %d bytes: %s, after:\n%s", p.cellSize, fmt.Sprintf(format, args...), strings.Join(p.trace, "\n"))
}

func (p *program) addPool(side int) {
	pool := &pool{buffer: p.sides[side].mine(make([]byte, poolCells*p.cellSize)), side: side}
	for i := range poolCells {
		pool.cells = append(pool.cells, &cell{pool: pool, index: i})
		p.reuse(pool.cells[i])
	}
	p.pools = append(p.pools, pool)
}

func (p *program) openPools(side int) []*pool {
	return slices.DeleteFunc(slices.Clone(p.pools), func(pool *pool) bool { return pool.side != side || pool.closed })
}

// recentShare prefers the latest, of which most are still open.
func (p *program) recentShare() *modelShare {
	if len(p.shares) == 0 {
		p.addShare()
	}
	return pick(p, p.shares[max(len(p.shares)-5, 0):])
}

func (p *program) verifyAll() {
	for _, pool := range p.pools {
		for _, c := range pool.cells {
			p.verify(c)
		}
	}
}

func (p *program) addShare() {
	l := &modelShare{side: p.random.IntN(2), access: pick(p, []ferry.Access{ferry.Read, ferry.Write, 3, 3, 3, 3})}
	var all []*cell
	var lists []ferry.List
	for _, pool := range p.openPools(l.side) {
		all, lists = append(all, pool.cells...), append(lists, pool.Blocks(int64(p.cellSize)))
	}
	picks := p.random.Perm(len(all))[:1+p.random.IntN(poolCells)]
	for _, i := range picks {
		l.cells = append(l.cells, all[i])
	}
	options := ferry.ShareOptions{Access: l.access, TTL: pick(p, []time.Duration{0, time.Hour})}
	l.Share = Must(p.sides[l.side].Initiator.Share(ferry.Concat(lists...).Pick(picks), options))
	l.remote = Must(p.sides[1-l.side].Peer.Open(p.sides[0].Ctx, l.Name()))
	p.shares = append(p.shares, l)
	p.log("side %d shares %v as %p, with access %d", l.side, picks, l, l.access)
}

func (p *program) renew() {
	l, ttl := p.recentShare(), pick(p, []time.Duration{0, time.Hour, time.Microsecond, time.Millisecond})
	p.log("renew %p for %v", l, ttl)
	switch err := l.Renew(ttl); {
	case err == nil && !l.ended:
		l.mayExpire = ttl != 0 && ttl != time.Hour
	case errors.Is(err, ferry.ErrRevoked) && l.mayExpire, errors.Is(err, ferry.ErrClosed) && l.ended:
	default:
		p.fail("Renew gave %v", err)
	}
}

func (p *program) closeShare() {
	l := p.recentShare()
	p.log("close %p", l)
	Check(p.t, l.Close())
	p.ended(l)
}

func (p *program) awaitExpiry() {
	if l := p.recentShare(); l.mayExpire {
		p.log("await the expiry of %p", l)
		Await(p.t, l.Done(), "expiry")
		p.ended(l)
	}
}

func (p *program) closeRegion() {
	pool := pick(p, p.openPools(p.random.IntN(2)))
	p.log("close pool %d", slices.Index(p.pools, pool))
	Check(p.t, pool.Close())
	pool.closed = true
	for _, l := range p.shares {
		if slices.ContainsFunc(l.cells, func(c *cell) bool { return c.pool == pool }) {
			Await(p.t, l.Done(), "the region's shares to close")
			p.ended(l)
		}
	}
	for _, r := range p.active {
		for _, c := range []*claim{r.dst, r.src} {
			if c.share == nil && c.cells[0].pool == pool {
				r.mayFail(ferry.ErrClosed)
				p.release(c, false)
			}
		}
	}
	p.addPool(pool.side)
}
