package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

const (
	mappingSize = 4 << 20
	faultAt     = 3 << 20 // where a damaged mapping's good part ends
)

var faultText = fmt.Sprintf("of a region of %d bytes has faulted", mappingSize)

func mapFile(t *testing.T, protection int) ([]byte, *os.File) {
	f := Closing(t, Must(os.CreateTemp(t.TempDir(), "mapped")))
	Must(f.Write(Noise(1, mappingSize)))
	memory := Must(unix.Mmap(int(f.Fd()), 0, mappingSize, protection, unix.MAP_SHARED))
	t.Cleanup(func() { Check(t, unix.Munmap(memory)) })
	return memory, f
}

// damages make the end of a mapping fault, once it has been registered.
var damages = map[string]func([]byte, *os.File) error{
	"SIGBUS":  func(_ []byte, f *os.File) error { return f.Truncate(faultAt) },
	"SIGSEGV": func(memory []byte, _ *os.File) error { return unix.Mprotect(memory[faultAt:], unix.PROT_NONE) },
}

func damaged(t *testing.T, agent *ferry.Agent, damage func([]byte, *os.File) error) *ferry.Region {
	memory, f := mapFile(t, unix.PROT_READ|unix.PROT_WRITE)
	region := Closing(t, Must(agent.Register(memory)))
	Check(t, damage(memory, f))
	return region
}

// shapes end in the damage: in a ring's cell, packed, in place in one chunk, and in many.
var shapes = []func(*ferry.Region) ferry.List{
	func(r *ferry.Region) ferry.List { return r.Range(faultAt-4, 8) },
	func(r *ferry.Region) ferry.List { return r.Strided(faultAt-100_000, 100, 200, 1000) },
	func(r *ferry.Region) ferry.List { return r.Range(faultAt-100_000, 100_001) },
	func(r *ferry.Region) ferry.List { return r.Range(faultAt, 100_000) },
	(*ferry.Region).All,
}

func onEveryPath(t *testing.T, test func(*testing.T, *conformance.Pair)) {
	for name, h := range map[string]conformance.Harness{
		"shm":  {Config: only(ferry.Shm())},
		"tcp":  {Config: only(ferry.TCP())},
		"self": {Config: only(ferry.TCP()), Self: true},
		"tls": {Config: func() ferry.Config {
			return ferry.Config{Encryption: ferry.EncryptionOn, Transports: []ferry.Transport{ferry.TCP()}}
		}},
	} {
		t.Run(name, func(t *testing.T) { test(t, h.NewPair(t)) })
	}
}

func TestAFaultFailsOnlyItsOwnCopy(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *conformance.Pair) {
		content, got := Noise(2, 1<<20), make([]byte, 1<<20)
		source := p.Remote(content)
		unrelated := p.Start(conformance.Endless(p.Local(make([]byte, 4096))), conformance.Endless(p.Remote(make([]byte, 4096))), "")
		goodHere, goodThere, into := p.Local(make([]byte, mappingSize)), p.Remote(make([]byte, mappingSize)), p.Local(got)
		for _, damage := range damages {
			badHere := damaged(t, p.Initiator, damage)
			_, badThere := p.Share(damaged(t, p.Owner, damage).All())
			for _, shape := range shapes {
				for _, c := range []struct {
					dst, src *ferry.Region
					kind     error
				}{
					{goodThere, badHere, syscall.EFAULT},
					{badHere, goodThere, syscall.EFAULT},
					{badThere, goodHere, nil},
					{goodHere, badThere, nil},
				} {
					WantError(t, p.Start(shape(c.dst), shape(c.src), "never").Wait(), c.kind, faultText)
					wantCopyFailed(t, p)
				}
				WantError(t, p.Copy(shape(goodHere), shape(badHere)), syscall.EFAULT, faultText)
				WantError(t, p.Copy(shape(badHere), shape(goodHere)), syscall.EFAULT, faultText)
			}
		}
		Check(t, p.Start(into.All(), source.All(), "after").Wait())
		WantBytes(t, got, content)
		p.WantNotification("after")
		if done, err := unrelated.Poll(); done {
			t.Errorf("a copy beside them has ended: %v", err)
		}
	})
}

func wantCopyFailed(t *testing.T, p *conformance.Pair) {
	t.Helper()
	event := Must(p.Owner.NextEvent(p.Ctx))
	if event.Kind == ferry.PeerJoined {
		event = Must(p.Owner.NextEvent(p.Ctx))
	}
	WantError(t, event.Err, nil, faultText)
	if event.Kind != ferry.CopyFailed {
		t.Fatalf("got %+v, want a failed copy", event)
	}
}

func TestAFaultFailsACopyWithAStore(t *testing.T) {
	agent := conformance.NewAgent(t, "local", ferry.Config{})
	path := filepath.Join(t.TempDir(), "file")
	Check(t, os.WriteFile(path, make([]byte, mappingSize), 0o600))
	users, _ := usersFile(t, agent, make([]byte, mappingSize))
	stores := []*ferry.Region{users}
	for _, direct := range []bool{false, true} {
		stores = append(stores, Must(agent.Attach(Must(file.Open(path, file.Options{Write: true, Direct: direct})))))
	}
	for _, damage := range damages {
		bad := damaged(t, agent, damage)
		for _, store := range stores {
			for _, shape := range shapes {
				WantError(t, agent.Copy(Context(t), shape(store), shape(bad), ferry.CopyOptions{}), syscall.EFAULT)
				WantError(t, agent.Copy(Context(t), shape(bad), shape(store), ferry.CopyOptions{}), syscall.EFAULT)
			}
		}
	}
}

func TestAReadOnlyMappingIsOnlyASource(t *testing.T) {
	p := conformance.Harness{Config: only(ferry.TCP())}.NewPair(t)
	memory, _ := mapFile(t, unix.PROT_READ)
	region := Closing(t, Must(p.Owner.Register(memory)))
	WantError(t, ErrOf(p.Owner.Share(region.All(), ferry.ShareOptions{Access: ferry.Write})), ferry.ErrDenied)
	WantError(t, ErrOf(p.Owner.Prepare(region.Range(0, 1), region.Range(1, 1))), ferry.ErrDenied)

	share, got := Must(p.Owner.Share(region.All(), ferry.ShareOptions{Access: ferry.Read})), make([]byte, mappingSize)
	Check(t, p.Copy(p.Local(got).All(), Must(p.Peer.Open(p.Ctx, share.Name())).All()))
	WantBytes(t, got, memory)
}

// shareMapping closes the owner's region before the memory is unmapped.
func shareMapping(t *testing.T, p *conformance.Pair, memory []byte) *ferry.Region {
	_, remote := p.Share(Closing(t, Must(p.Owner.Register(memory))).All())
	return remote
}

// The file is cut short and grown again under copies that are in flight, each of which must end.
func TestCopiesSurviveATruncationInTheirMidst(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *conformance.Pair) {
		here, hereFile := mapFile(t, unix.PROT_READ|unix.PROT_WRITE)
		there, thereFile := mapFile(t, unix.PROT_READ|unix.PROT_WRITE)
		mappedHere, mappedThere := Closing(t, p.Local(here)), shareMapping(t, p, there)
		// The chunks of an endless copy overlap, which the race detector does not see in mappings.
		soundHere, _ := mapFile(t, unix.PROT_READ|unix.PROT_WRITE)
		soundThere, _ := mapFile(t, unix.PROT_READ|unix.PROT_WRITE)
		goodHere, goodThere := Closing(t, p.Local(soundHere)), shareMapping(t, p, soundThere)
		for round := range int64(12) {
			c := []struct {
				dst, src *ferry.Region
				file     *os.File
			}{
				{goodThere, mappedHere, hereFile},
				{mappedHere, goodThere, hereFile},
				{mappedThere, goodHere, thereFile},
				{goodHere, mappedThere, thereFile},
			}[round%4]
			request := p.Start(conformance.Endless(c.dst), conformance.Endless(c.src), "never")
			Eventually(t, "the copy is under way", func() bool { return request.Stats().Bytes > 0 })
			Check(t, c.file.Truncate(round*300_001))
			WantError(t, request.Wait(), nil, faultText)
			Check(t, c.file.Truncate(mappingSize))

			// Nothing of the failed copy overwrites this one, and no frame has been mistaken.
			content := Noise(byte(3+round), mappingSize)
			Check(t, p.Copy(mappedThere.All(), p.Local(content).All()))
			WantBytes(t, there, content)
		}
		p.WantNoNotification()
	})
}
