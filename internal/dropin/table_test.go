package dropin

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/region"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// pretend enters a registration with no memory behind it.
func (t *table) pretend(row Row) *entry {
	e := &entry{Row: row, base: row.Addr, end: row.Addr + row.Len, region: new(engine.Region)}
	e.region.Region = region.New(region.Host, int64(row.Len), e)
	t.set(DRAM, row, e)
	return e
}

func TestRowsResolveExactlyWhenARegistrationCoversEach(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(most uint64) uint64 { return rapid.Uint64Range(0, most).Draw(t, "n") }
		var registered table
		var model, rows []Row
		for range 1 + upTo(6) {
			model = append(model, registered.pretend(Row{upTo(40), upTo(100), upTo(1)}).Row)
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
			return !slices.ContainsFunc(model, func(r Row) bool {
				return r.Device == row.Device && row.Addr < math.MaxInt64 && r.Addr <= row.Addr && row.Addr+row.Len <= r.Addr+r.Len
			})
		})
		if covered != (err == nil) || (covered && l.Len() != len(rows)) {
			t.Fatalf("%v in %v: %v", rows, model, err)
		}
		for i := 0; covered && i < len(rows); i++ {
			for _, e := range l.Slice(i, i+1).AppendExtents(nil, 0, int64(rows[i].Len)) {
				in := e.Region.Home.(*entry)
				if got := (Row{in.base + uint64(e.Off), uint64(e.Len), in.Device}); got != rows[i] || e.Off+e.Len > e.Region.Size {
					t.Fatalf("piece %d is %v in %v, not %v", i, got, in.Row, rows[i])
				}
			}
		}
	})
}

func TestAStridedRowIsItsPiecesIfOneRegistrationCoversThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.OneOf(rapid.Uint64Range(0, 12), rapid.SampledFrom([]uint64{1 << 62, 1 << 63, math.MaxUint64}))
		var registered table
		pool := registered.pretend(Row{Addr: 4, Len: 60})
		row := StridedRow{Row{Addr: number.Draw(t, "address"), Len: number.Draw(t, "length")}, number.Draw(t, "stride"), number.Draw(t, "count")}
		var want []Row
		fits := row.Count > 0 && row.Len > 0 && row.Stride >= row.Len && row.Stride <= math.MaxInt64
		for next := row.Row; fits && uint64(len(want)) < row.Count; next.Addr += row.Stride {
			want, fits = append(want, next), pool.covers(next)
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
	var registered table
	var rows []StridedRow
	for layer := range uint64(layers) {
		pool := registered.pretend(Row{Addr: layer << 32, Len: 2 * blocks * size})
		rows = append(rows, StridedRow{Row{Addr: pool.Addr, Len: size}, 2 * size, blocks})
	}
	if used := AllocatedBy(func() { Must(registered.resolveStrided(DRAM, rows)) }); used > 1024*layers {
		t.Errorf("%d rows took %d bytes", layers, used)
	}
}

func TestRegularRowsTakeNoSpace(t *testing.T) {
	const layers, blocks, size = 8, 1 << 15, 4096
	var registered table
	var rows []Row
	for layer := range uint64(layers) {
		pool := registered.pretend(Row{Addr: (layers - layer) << 32, Len: blocks * size})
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
