package addr

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// addFake adds a registration with no memory behind it.
func (t *Table) addFake(row Row) *entry {
	e := &entry{Row: row, base: row.Addr, end: row.Addr + row.Len, region: new(engine.Region)}
	e.region.Region = region.New(region.Host, int64(row.Len), e)
	t.add(e)
	if t.empty == nil {
		t.empty = &engine.Region{Region: region.New(region.Host, 0, nil)}
	}
	return e
}

func covers(outer, row Row) bool {
	end := outer.Addr + outer.Len
	return row.Device == outer.Device && row.Addr >= outer.Addr && row.Addr <= end && row.Len <= end-row.Addr
}

func TestRowsResolveExactlyWhenARegistrationCoversEach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(most uint64) uint64 { return rapid.Uint64Range(0, most).Draw(t, "n") }
		var registered Table
		var model, rows []Row
		for range 1 + upTo(6) {
			model = append(model, registered.addFake(Row{upTo(40), upTo(100), upTo(1)}).Row)
		}
		for range upTo(4) {
			in := rapid.SampledFrom(model).Draw(t, "registration")
			row, step := Row{in.Addr + upTo(in.Len), upTo(3), in.Device}, upTo(6)-2
			for range upTo(9) {
				rows, row.Addr = append(rows, row), row.Addr+step
			}
		}
		l, err := registered.resolve(DRAM, rows)
		covered := !slices.ContainsFunc(rows, func(row Row) bool {
			return row.Len > 0 && !slices.ContainsFunc(model, func(r Row) bool { return covers(r, row) })
		})
		if covered != (err == nil) || (covered && l.Len() != len(rows)) {
			t.Fatalf("%v in %v: %v", rows, model, err)
		}
		for i := 0; covered && i < len(rows); i++ {
			for _, e := range l.Slice(i, i+1).AppendExtents(nil, 0, int64(rows[i].Len)) {
				in := e.Region.Owner.(*entry)
				if got := (Row{in.base + uint64(e.Off), uint64(e.Len), in.Device}); got != rows[i] || e.Off+e.Len > e.Region.Size {
					t.Fatalf("piece %d is %v in %v, not %v", i, got, in.Row, rows[i])
				}
				if slices.ContainsFunc(model, func(r Row) bool { return r != in.Row && covers(r, rows[i]) && covers(in.Row, r) }) {
					t.Fatalf("piece %d, %v, is in %v, which is not innermost in %v", i, rows[i], in.Row, model)
				}
			}
		}
	})
}

func TestAStridedRowIsItsPiecesIfOneRegistrationCoversThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.OneOf(rapid.Uint64Range(0, 12), rapid.SampledFrom([]uint64{1 << 62, 1 << 63, math.MaxUint64}))
		var registered Table
		pool := registered.addFake(Row{Addr: 4, Len: 60})
		registered.addFake(Row{Addr: 4 + rapid.Uint64Range(0, 30).Draw(t, "nested"), Len: 20})
		row := StridedRow{Row{Addr: number.Draw(t, "address"), Len: max(1, number.Draw(t, "length"))}, number.Draw(t, "stride"), number.Draw(t, "count")}
		var want []Row
		fits := row.Count > 0 && row.Stride >= row.Len && row.Stride <= math.MaxInt64
		for next := row.Row; fits && uint64(len(want)) < row.Count; next.Addr += row.Stride {
			want, fits = append(want, next), covers(pool.Row, next)
		}
		l, err := registered.resolveStrided(DRAM, []StridedRow{row})
		if fits != (err == nil) {
			t.Fatalf("%v: %v", row, err)
		}
		if !fits {
			return
		}
		plain := Must(registered.resolve(DRAM, want))
		if l.Len() != len(want) || !slices.Equal(l.AppendExtents(nil, 0, l.Size()), plain.AppendExtents(nil, 0, plain.Size())) {
			t.Fatalf("%v is not %v", row, want)
		}
	})
}

func TestStridedRowsStayCompressed(t *testing.T) {
	const layers, blocks, size = 160, 81_920, 4096
	var registered Table
	var rows []StridedRow
	for layer := range uint64(layers) {
		pool := registered.addFake(Row{Addr: layer << 32, Len: 2 * blocks * size})
		rows = append(rows, StridedRow{Row{Addr: pool.Addr, Len: size}, 2 * size, blocks})
	}
	if used := AllocatedBy(func() { Must(registered.resolveStrided(DRAM, rows)) }); used > 1024*layers {
		t.Errorf("%d rows took %d bytes", layers, used)
	}
}

func TestRegularRowsTakeNoSpace(t *testing.T) {
	const layers, blocks, size = 8, 1 << 15, 4096
	var registered Table
	var rows []Row
	for layer := range uint64(layers) {
		pool := registered.addFake(Row{Addr: (layers - layer) << 32, Len: blocks * size})
		for block := range uint64(blocks) {
			rows = append(rows, Row{Addr: pool.Addr + block*size, Len: size / 2})
		}
	}
	if used := AllocatedBy(func() { Must(registered.resolve(DRAM, rows)) }); used > uint64(len(rows)) {
		t.Errorf("%d rows took %d bytes", len(rows), used)
	}
	rows[len(rows)-1].Len = math.MaxUint64
	WantError(t, ErrOf(registered.resolve(DRAM, rows)), errs.ErrNotFound, "descriptor 262143")
}

func TestOnePageCostsLittleBesideManyOthers(t *testing.T) {
	const pages, size, rounds = 1 << 14, 64, 100
	owner, reader := startPair(t)
	rows := rowsOf(slices.Collect(slices.Chunk(owner.alloc(make([]byte, pages*size)), size))...)
	page := slices.Clone(rows[pages/2:][:1])
	Check(t, owner.Register(Registration{Kind: DRAM, Rows: slices.Delete(rows, pages/2, pages/2+1), Backends: network}))
	reader.remote.Load(owner.Snapshot())
	visits := func() int { return owner.active.visits + reader.remote.active.visits }
	before := visits()
	allocated := AllocatedBy(func() {
		for range rounds {
			Check(t, owner.Register(Registration{Kind: DRAM, Rows: page, Backends: network}))
			reader.remote.Load(Must(owner.PartialSnapshot(DRAM, page)))
			Must(owner.List(DRAM, page))
			Must(reader.ownersTable().List(DRAM, page))
			Must(owner.Deregister(DRAM, page, 0))
		}
	})
	// Any pass over the others would visit each, and a copy of them would take 8 bytes for each.
	if visited := (visits() - before) / rounds; visited > pages/8 || allocated/rounds > 4*pages {
		t.Errorf("one page took %d visits and %d bytes", visited, allocated/rounds)
	}
}

func TestObjectsWithOneDeviceAreToldApartByTheirRows(t *testing.T) {
	var objects Table
	small, large := Row{0, 100, 0}, Row{0, 200, 0}
	for generation, name := range []string{"small", "large"} {
		e := &entry{kind: Object, Row: Row{Len: 100 << generation}, end: 100 << generation, generation: uint64(generation), source: name}
		e.region = &engine.Region{Region: region.New(region.Stored, 0, nil)}
		objects.add(e)
	}
	for row, want := range map[Row]string{small: "small", large: "large"} {
		if got, _ := objects.find(Object, row); got.source != want {
			t.Errorf("%v is in %q, not %q", row, got.source, want)
		}
	}
}
