package plan

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	agent = "agent"
	size  = 1 << 20
)

var here = mapref.ProcessID{Host: 1, Process: 1}

type peer string

func (p peer) Name() string       { return string(p) }
func (peer) BelongsTo(a any) bool { return a == agent }

// The planner calls no method of a store but Parts, so these have no other.
type (
	anObject  struct{ store.Object }
	aDevice   struct{ region.Device }
	aBatcher  struct{ store.Batcher }
	aTryMover struct{ region.TryMover }
	aImporter struct{ region.DeviceImporter }
)

func (anObject) Parts(int64) (int64, int) { return size, 7 }

// A option makes a region of host memory into something else.
type option func(*region.Region)

func listOf(options ...option) *list.List {
	r := region.New(region.Host, size, agent)
	for _, t := range options {
		t(r)
	}
	return list.Range(r, 0, size)
}

func plainStore(r *region.Region) { r.Kind = region.Stored }
func registered(r *region.Region) { r.Registration = new(region.Registration) }
func queued(r *region.Region)     { r.Queued = true }

func file(r *region.Region) { r.Kind, r.Path, r.Batcher = region.Stored, "file", aBatcher{} }

func object(r *region.Region) { r.Kind, r.Path, r.Object = region.Stored, "s3", anObject{} }

func gpu(r *region.Region) {
	r.Kind, r.Path, r.Batcher, r.Device, r.Importer = region.Stored, "cuda", aBatcher{}, aDevice{}, aImporter{}
}

func share(r *region.Region)     { r.Kind, r.Owner = region.Remote, peer("peer") }
func ofStore(r *region.Region)   { r.ShareStaged = true }
func ofObjects(r *region.Region) { r.ShareStaged, r.ShareObjects = true, true }
func keyed(r *region.Region)     { r.ShareKeys = new(wire.Keys) }
func ofExposed(r *region.Region) { r.ShareExposed = 1 }
func pulls(r *region.Region)     { r.SharePulls = true }
func exposed(r *region.Region)   { r.Exposed.Store(true) }

func mappable(kind wire.MappingKind, owner mapref.ProcessID) option {
	return func(r *region.Region) { r.ShareMappable = wire.Mappable{LayoutSize: 1, Kind: kind, Owner: owner} }
}

func env() Env {
	return Env{Agent: agent, MaxPieces: 10, MaxObjectRanges: 10, HasNICs: true, Process: func() mapref.ProcessID { return here }}
}

func (p *Plan) describe() string {
	text := p.Kind.String()
	text += [...]string{Local: "", Write: " write", Read: " read"}[p.Direction]
	if p.Kind == Pipeline {
		text += [...]string{Staged: " staged", DirectLoad: " load", DirectSave: " save"}[p.Step] + fmt.Sprint(" x", p.Width)
		if p.Grows {
			text += "+"
		}
		for _, c := range p.Children {
			text += [...]string{Stream: " stream", Upload: " upload", Delegate: " delegate"}[c.Kind]
		}
	}
	if p.Kind == Lanes && p.UsesRMA(true) {
		text += " rma"
	} else if p.Kind == Lanes && p.HasStores() {
		text += " staged"
	}
	if p.Path != "" {
		text += " as " + p.Path
	}
	return text
}

func TestEveryPath(t *testing.T) {
	neighbour := mapref.ProcessID{Host: 1, Process: 2}
	mappedHost, mappedGPU := mappable(wire.MappingHost, neighbour), mappable(wire.MappingCUDA, neighbour)
	both := func(a, b *list.List) *list.List { return list.Concat([]*list.List{a, b}) }
	for name, c := range map[string]struct {
		dst, src *list.List
		want     string
		noIPC    error
	}{
		"host to host":              {listOf(), listOf(), "memcpy as local", nil},
		"host to GPU":               {listOf(gpu), listOf(), "device as cuda", nil},
		"GPU to GPU":                {listOf(gpu), listOf(gpu), "device as cuda", nil},
		"file to host":              {listOf(), listOf(file), "pipeline load x4+ stream as file", nil},
		"direct I/O to host":        {listOf(), listOf(file, queued), "pipeline load x1 stream as file", nil},
		"object to host":            {listOf(), listOf(object), "pipeline load x7 stream as s3", nil},
		"host to file":              {listOf(file), listOf(), "pipeline save x4+ stream as file", nil},
		"GPU to file":               {listOf(file), listOf(gpu), "pipeline staged x4+ stream as file", nil},
		"plain store to host":       {listOf(), listOf(plainStore), "pipeline staged x4+ stream as local", nil},
		"host to object":            {listOf(object), listOf(), "pipeline save x7 upload as s3", nil},
		"to an object and the rest": {both(listOf(), listOf(object)), both(listOf(), listOf()), "pipeline save x7 upload stream as s3", nil},
		"peer to object":            {listOf(object), listOf(share), "pipeline read staged x7 upload", nil},
		"object to peer":            {listOf(share), listOf(object), "pipeline write staged x7 stream", nil},
		"to a peer's object":        {listOf(share, ofObjects), listOf(), "pipeline write staged x4 delegate", nil},
		"from a peer's object":      {listOf(), listOf(share, ofObjects), "lanes read staged", nil},
		"to a peer":                 {listOf(share), listOf(), "lanes write", nil},
		"file to peer":              {listOf(share), listOf(file), "lanes write staged", nil},
		"from a peer's file":        {listOf(), listOf(share, ofStore), "lanes read staged", nil},
		"one-sided":                 {listOf(registered), listOf(share, keyed), "lanes read rma", nil},
		"one-sided, without keys":   {listOf(registered), listOf(share), "lanes read", nil},
		"from exposed regions":      {listOf(registered), listOf(share, ofExposed), "pull read", nil},
		"exposed, to a plain store": {listOf(plainStore), listOf(share, ofExposed), "lanes read staged", nil},
		"exposed, to a peer":        {listOf(share, pulls), listOf(registered, exposed), "pull write", nil},
		"exposed, to a peer's file": {listOf(share, ofStore), listOf(registered, exposed), "lanes write staged", nil},
		"exposed, to keys":          {listOf(share, pulls, keyed), listOf(registered, exposed), "lanes write rma", nil},
		"not exposed":               {listOf(share, pulls), listOf(registered), "lanes write", nil},
		"from mapped host memory":   {listOf(), listOf(share, mappedHost), "ipc read as mapped", nil},
		"to mapped host memory":     {listOf(share, mappedHost), listOf(), "lanes write", nil},
		"from a mapped GPU":         {listOf(gpu), listOf(share, ofStore, mappedGPU), "ipc read as cuda", nil},
		"to a mapped GPU":           {listOf(share, ofStore, mappedGPU), listOf(gpu), "ipc write as cuda", nil},
		"mapped GPU to host":        {listOf(), listOf(share, ofStore, mappedGPU), "lanes read staged", errNotOnGPU},
		"mapped host to GPU":        {listOf(gpu), listOf(share, mappedHost), "lanes read staged", errNotOnHost},
		"mappable on another host":  {listOf(), listOf(share, mappable(wire.MappingHost, mapref.ProcessID{})), "lanes read", errOtherHost},
		"a GPU of this process":     {listOf(gpu), listOf(share, ofStore, mappable(wire.MappingCUDA, here)), "lanes read staged", errSameProcess},
		"mappable in part":          {both(listOf(), listOf()), both(listOf(share, mappedHost), listOf(share)), "lanes read", errShareOptsOut},
	} {
		p := Must(Make(c.dst, c.src, env()))
		if got := p.describe(); got != c.want || !errors.Is(p.NoIPC, c.noIPC) {
			t.Errorf("%s: got %q and %v, want %q and %v", name, got, p.NoIPC, c.want, c.noIPC)
		}
		if waits := slices.Contains([]Kind{Device, Pipeline, IPC, Pull}, p.Kind) && (p.Stages == nil || !p.Single); p.MayWait != waits {
			t.Errorf("%s: MayWait is %v", name, p.MayWait)
		}
	}
}

func TestOnlyASmallCopyWithOneStoreIsTriedInline(t *testing.T) {
	tries := func(r *region.Region) { r.TryMover = aTryMover{} }
	cut := func(l *list.List, size int64, count int) *list.List {
		return list.Strided(l.Regions()[0], 0, size, 2*size, count)
	}
	two := list.Concat([]*list.List{cut(listOf(file, tries), 8, 1), cut(listOf(file, tries), 8, 1)})
	for name, c := range map[string]struct {
		memory, stored *list.List
		single, tried  bool
	}{
		"small":              {cut(listOf(), maxInline, 1), cut(listOf(file, tries), maxInline, 1), true, true},
		"large":              {listOf(), listOf(file, tries), true, false},
		"many pieces":        {cut(listOf(), 8, 9), cut(listOf(file, tries), 72, 1), true, false},
		"two stores":         {cut(listOf(), 16, 1), two, true, false},
		"another batcher":    {cut(listOf(), 8, 1), cut(listOf(file), 8, 1), true, false},
		"empty":              {cut(listOf(), 0, 1), cut(listOf(file, tries), 0, 1), false, false},
		"a GPU":              {cut(listOf(gpu), 8, 1), cut(listOf(file, tries), 8, 1), false, false},
		"more than one step": {cut(listOf(), 8, wire.MaxExtents+1), cut(listOf(file, tries), 8, wire.MaxExtents+1), false, false},
	} {
		env := Env{Agent: agent, MaxPieces: size}
		for _, p := range []Plan{Must(Make(c.memory, c.stored, env)), Must(Make(c.stored, c.memory, env))} {
			if p.Single != c.single || p.TryInline != c.tried {
				t.Errorf("%s: Single is %v and TryInline is %v", name, p.Single, p.TryInline)
			}
		}
	}
}

func TestAMappingThatIsRuledOutIsNoFallbackBesideRMA(t *testing.T) {
	p := Must(Make(listOf(registered), listOf(share, keyed, mappable(wire.MappingHost, mapref.ProcessID{})), env()))
	if why := p.Fallback(true); why != nil {
		t.Errorf("with RMA, got %v", *why)
	}
	WantError(t, *p.Fallback(false), wire.ErrUnmapped, "another host")
}
