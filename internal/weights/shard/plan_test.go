package shard

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

type dims = []int64

var roomy = []int64{1 << 40, 1 << 40}

func layoutOf(shards ...Shard) *Layout { return Must(NewLayout(shards, roomy)) }

func indexOf(sources ...[]Shard) (*Index, error) {
	var manifests [][]byte
	for _, shards := range sources {
		manifests = append(manifests, layoutOf(shards...).Manifest())
	}
	return NewIndex(manifests)
}

func planOf(dst []Shard, sources ...[]Shard) (*Plan, error) {
	index, err := indexOf(sources...)
	if err != nil {
		return nil, err
	}
	return NewPlan(layoutOf(dst...), index, 0)
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func split(name string, dtype DType, shape dims, dim, rank, ranks int) Shard {
	s := Shard{Name: name, DType: dtype, Shape: shape, Start: make(dims, len(shape)), Extent: slices.Clone(shape)}
	s.Start[dim], s.Extent[dim] = Split(shape[dim], rank, ranks)
	return s
}

// rankOf gives shards the defaults that the reference needs, and one buffer.
func rankOf(shards ...Shard) rank {
	for i, s := range shards {
		shards[i] = Must(s.normal(roomy))
	}
	return rank{shards, [][]byte{noise(999, 1024)}}
}

func TestTheShardingsOfRealModelsFitEachOther(t *testing.T) {
	at := func(s Shard, offset int64, strides ...int64) Shard {
		s.Offset, s.Strides = offset, strides
		return s
	}
	whole := func(name string, shape ...int64) Shard { return Shard{Name: name, DType: "BF16", Shape: shape} }
	rows := func(s Shard, rank, ranks int) Shard { return split(s.Name, s.DType, s.Shape, 0, rank, ranks) }
	q, k, v := whole("q", 12, 4), whole("k", 2, 4), whole("v", 2, 4)
	experts := whole("experts", 3, 4, 2)
	vocabulary, head := whole("embed", 10, 4), whole("head", 10, 4)
	odd := Shard{Name: "odd", DType: "F4", Shape: dims{6, 3}}
	for name, shardings := range map[string][2]func(rank int) []Shard{
		"QKV apart, and fused with replicated heads": {
			func(r int) []Shard { return []Shard{rows(q, r, 4), at(rows(k, r, 4), 100), at(rows(v, r, 4), 200)} },
			func(r int) []Shard { return []Shard{rows(q, r, 4), at(rows(k, r/2, 2), 24), at(rows(v, r/2, 2), 32)} },
		},
		"gate and up as one name, and as two boxes of it": {
			func(r int) []Shard { return []Shard{rows(whole("gate_up", 16, 4), r, 4)} },
			func(r int) []Shard {
				return []Shard{rows(whole("gate_up", 16, 4), r, 8), at(rows(whole("gate_up", 16, 4), 4+r, 8), 16)}
			},
		},
		"gate and up apart, and with their columns interleaved": {
			func(r int) []Shard {
				return []Shard{rows(whole("gate", 8, 3), r, 4), at(rows(whole("up", 8, 3), r, 4), 100)}
			},
			func(int) []Shard { return []Shard{at(whole("gate", 8, 3), 0, 6, 2), at(whole("up", 8, 3), 2, 6, 2)} },
		},
		"an expert on each rank, and all stacked and transposed": {
			func(r int) []Shard { return []Shard{rows(experts, r, 4)} },
			func(r int) []Shard { return []Shard{at(split("experts", "BF16", experts.Shape, 1, r, 2), 0, 4, 1, 2)} },
		},
		"a padded vocabulary that is tied, and a mesh": {
			func(r int) []Shard { return []Shard{rows(vocabulary, r, 4), rows(head, r, 4)} },
			func(r int) []Shard {
				s := rows(vocabulary, r/2, 2)
				s.Start[1], s.Extent[1] = Split(4, r%2, 2)
				tied := s
				tied.Name = head.Name
				return []Shard{s, tied}
			},
		},
		"rows of a byte and a half": {
			func(r int) []Shard { return []Shard{rows(odd, r, 4)} },
			func(int) []Shard { return []Shard{odd} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			for from, sharding := range shardings {
				var sources []rank
				wholes := map[string][]byte{}
				for r := range 4 {
					sources = append(sources, rankOf(sharding(r)...))
				}
				for i, s := range sharding(0) {
					wholes[s.Name] = noise(uint64(i), 1024)
				}
				wholes[head.Name] = wholes[vocabulary.Name]
				for r := range 4 {
					checkResharding(t, wholes, sources, rankOf(shardings[1-from](r)...), func(most int64) int64 { return min(most, 7) })
				}
			}
		})
	}
}

func TestSplitCutsAsTorchChunkDoes(t *testing.T) {
	var got [][2]int64
	for rank := range 4 {
		start, extent := Split(5, rank, 4)
		got = append(got, [2]int64{start, extent})
	}
	wantEqual(t, got, [][2]int64{{0, 2}, {2, 2}, {4, 1}, {5, 0}})
}

func TestColumnsTakeOneRangeForEachSource(t *testing.T) {
	columns := func(rank, ranks int) []Shard { return []Shard{split("w", "BF16", dims{4096, 6000}, 1, rank, ranks)} }
	wantEqual(t, Must(planOf(columns(1, 3), columns(0, 2), columns(1, 2))).Reads(0, 4096*4000), []Read{
		{0, []Range{{0, 4000, 2000, 6000, 4096}}, []Range{{0, 0, 2000, 4000, 4096}}},
		{1, []Range{{0, 0, 2000, 6000, 4096}}, []Range{{0, 2000, 2000, 4000, 4096}}},
	})
}

func TestEqualShardsAreOnePiece(t *testing.T) {
	shards := []Shard{split("a", "F32", dims{8, 8}, 1, 1, 2), {Name: "b", DType: "I64", Offset: 128}}
	plan := Must(planOf(shards, []Shard{split("a", "F32", dims{8, 8}, 1, 0, 2)}, shards))
	wantEqual(t, plan.Reads(0, 136), []Read{{1, []Range{{0, 0, 136, 0, 1}}, []Range{{0, 0, 136, 0, 1}}}})
	wantEqual(t, plan.Sources(), []int{1})
}

func TestReadsAreSpreadOverReplicasThatRemain(t *testing.T) {
	const chunk, chunks = 4 << 20, 300
	l := layoutOf(Shard{Name: "w", DType: "U8", Shape: dims{chunks * chunk}})
	index := Must(NewIndex([][]byte{l.Manifest(), nil, l.Manifest(), l.Manifest()}))
	plans := []*Plan{Must(NewPlan(l, index, 7)), Must(NewPlan(l, index, 8)), Must(NewPlan(l, index, 9))}
	counts := map[int]int{}
	for i := range int64(chunks) {
		var chosen []int
		for _, p := range plans {
			chosen = append(chosen, p.Reads(i*chunk, chunk)[0].Source)
		}
		counts[chosen[0]]++
		wantEqual(t, slices.Sorted(slices.Values(chosen)), []int{0, 2, 3})
	}
	if len(counts) != 3 || slices.Min(slices.Collect(maps.Values(counts))) < chunks/4 {
		t.Fatalf("one plan's reads went to %v", counts)
	}
}

func TestTiedNamesArePackedOnceAndReadFromTheOneThatIsPublished(t *testing.T) {
	head, embed := Shard{Name: "head", DType: "U8", Shape: dims{5}}, Shard{Name: "embed", DType: "U8", Shape: dims{5}}
	tied := []Shard{head, embed}
	wantEqual(t, slices.Collect(layoutOf(tied...).Spans()), []Span{{[]string{"head", "embed"}, 0, 5}})
	want := []Read{{0, []Range{{0, 0, 5, 0, 1}}, []Range{{0, 0, 5, 0, 1}}}}
	wantEqual(t, Must(planOf(tied, []Shard{embed})).Reads(0, 5), want)
	wantEqual(t, Must(planOf([]Shard{embed}, tied)).Reads(0, 5), want)
}

func TestTiedNamesMustNotBePublishedApart(t *testing.T) {
	part := func(name string, rank int, offset int64) Shard {
		s := split(name, "U8", dims{2}, 0, rank, 3) // the last rank's is empty
		s.Offset = offset
		return s
	}
	ranks := func(offset int64) (sources [][]Shard) {
		for rank := range 3 {
			sources = append(sources, []Shard{part("embed", rank, 0), part("head", rank, offset)})
		}
		return sources
	}
	tied := layoutOf(part("head", 0, 0), part("embed", 0, 0))
	Check(t, Must(indexOf(ranks(0)...)).CheckTies(tied))
	Check(t, Must(indexOf([]Shard{part("embed", 0, 0)})).CheckTies(tied))
	WantError(t, Must(indexOf(ranks(8)...)).CheckTies(tied), errs.ErrRange, `"head": it is tied to "embed"`)
}

func TestTheManifestDoesNotDependOnMemoryOrOrder(t *testing.T) {
	a, b := Shard{Name: "a", DType: "torch.float32", Shape: dims{2, 3}}, Shard{Name: "b", DType: "U8", Shape: dims{4}, Offset: 64}
	first := layoutOf(a, b).Digest()
	a.DType, a.Buffer, a.Strides = "F32", 1, dims{1, 2}
	wantEqual(t, layoutOf(b, a).Digest(), first)
	b.Start = dims{1}
	if layoutOf(a, b).Digest() == first {
		t.Fatal("another box has the same digest")
	}
}

func TestTorchsPairsOfFloat4MatchSafetensors(t *testing.T) {
	pairs := split("w", "torch.float4_e2m1fn_x2", dims{3, 4}, 1, 1, 2)
	plan := Must(planOf([]Shard{pairs}, []Shard{{Name: "w", DType: "F4", Shape: dims{3, 8}}}))
	wantEqual(t, plan.Reads(0, 6), []Read{{0, []Range{{0, 2, 2, 4, 3}}, []Range{{0, 0, 6, 0, 1}}}})
}

func TestEveryDTypeIsFoundByItsNameInTorch(t *testing.T) {
	for d := range dtypeBits {
		if d.Bits() >= 8 {
			wantEqual(t, Must(ParseDType("torch."+d.Torch())), d)
		}
	}
	wantEqual(t, []string{DType("F4").Torch(), DType("F6_E2M3").Torch(), DType("BF16").Torch()}, []string{"float4_e2m1fn_x2", "", "bfloat16"})
}

func TestABadShardIsRefusedByName(t *testing.T) {
	for cause, change := range map[string]func(*Shard){
		`unknown dtype "float12"`:                   func(s *Shard) { s.DType = "float12" },
		"has a negative dimension":                  func(s *Shard) { s.Shape = dims{-4, -4} },
		"larger than 64 PiB":                        func(s *Shard) { s.Shape = dims{1 << 32, 1 << 32} },
		"33 dimensions":                             func(s *Shard) { s.Shape = make(dims, 33) },
		"the start [0] and the shape [4 4] differ":  func(s *Shard) { s.Start = dims{0} },
		"the box [2:5, 0:4] does not lie":           func(s *Shard) { s.Start, s.Extent = dims{2, 0}, dims{3, 4} },
		"the box [5:5, 0:4] does not lie":           func(s *Shard) { s.Start = dims{5, 0} },
		"does not lie in the shape [4 4]":           func(s *Shard) { s.Start, s.Extent = dims{math.MaxInt64, 0}, dims{2, 4} },
		"in buffer 1, and there are 1":              func(s *Shard) { s.Buffer = 1 },
		"at offset 1, does not lie in a buffer":     func(s *Shard) { s.Offset = 1 },
		"at offset -1, does not lie in a buffer":    func(s *Shard) { s.Offset = -1 },
		"does not lie in a buffer of 32 bytes":      func(s *Shard) { s.Strides = dims{1 << 62, 1 << 62} },
		"a stride is negative":                      func(s *Shard) { s.Offset, s.Strides = 24, dims{-4, 1} },
		"is not a whole number of bytes":            func(s *Shard) { s.DType, s.Shape = "F4", dims{3} },
		"the box [0:4, 1:4] splits a byte":          func(s *Shard) { s.DType, s.Start = "F4", dims{0, 1} },
		"the box [0:4, 2:4] splits a byte":          func(s *Shard) { s.DType, s.Start = "F6_E3M2", dims{0, 2} },
		"the box [1:4, 0:3] splits a byte":          func(s *Shard) { s.DType, s.Shape, s.Start = "F4", dims{4, 3}, dims{1, 0} },
		"strides [5 1] of F4 split a byte":          func(s *Shard) { s.DType, s.Strides = "F4", dims{5, 1} },
		"says F16 [4 4], and another BF16 [4 4]":    func(s *Shard) { s.DType = "BF16" },
		"one shard says F16 [4 4], and another F16": func(s *Shard) { s.Shape = dims{16} },
	} {
		shards := slices.Repeat([]Shard{{Name: "w", DType: "F16", Shape: dims{4, 4}}}, 2)
		change(&shards[1])
		WantError(t, ErrOf(NewLayout(shards, []int64{32})), errs.ErrRange, `tensor "w"`, cause)
	}
	WantError(t, ErrOf(NewLayout([]Shard{{DType: "U8"}}, roomy)), errs.ErrRange, "shard 0 has no name")
	WantError(t, ErrOf(NewLayout([]Shard{{Name: strings.Repeat("w", MaxName+1), DType: "U8"}}, roomy)), errs.ErrLimit, "1025 bytes")
	huge := Shard{Name: "w", DType: "U8", Shape: dims{MaxBytes}, Strides: dims{0}}
	WantError(t, ErrOf(NewLayout(slices.Repeat([]Shard{huge}, 256), roomy)), errs.ErrLimit, `tensor "w"`)
}

func TestAMismatchIsRefusedByName(t *testing.T) {
	w := func(dtype DType, shape ...int64) []Shard { return []Shard{{Name: "w", DType: dtype, Shape: shape}} }
	third := func(rank int) []Shard { return []Shard{split("w", "U8", dims{2, 6}, 1, rank, 3)} }
	other := Shard{Name: "module.w", DType: "U8", Shape: dims{4}, Offset: 3}
	WantError(t, ErrOf(planOf(w("U8"), nil)), errs.ErrNotFound, `tensor "w" is not among the 0`)
	WantError(t, ErrOf(planOf(w("U8"), []Shard{other})), errs.ErrNotFound, `tensor "w" is not published, though "module.w" is`)
	for cause, err := range map[string]error{
		"its dtype is F16 here, and BF16 as published":               ErrOf(planOf(w("F16", 4), w("BF16", 4))),
		"its whole shape is [2 3] here, and [3 2] as published":      ErrOf(planOf(w("U8", 2, 3), w("U8", 3, 2))),
		"its whole shape is [] here, and [1] as published":           ErrOf(planOf(w("U8"), w("U8", 1))),
		"its whole shape is [0] here":                                ErrOf(planOf(w("U8", 0), w("U8", 1))),
		"no source holds [0:2, 2:4] of it":                           ErrOf(planOf(w("U8", 2, 6), third(0), third(2), third(0))),
		"source 0 has it as U8 [4], but source 1 has it as I8 [4]":   ErrOf(planOf(nil, w("U8", 4), w("I8", 4))),
		"source 0 has it as U8 [4], but source 1 has it as U8 [2 2]": ErrOf(planOf(nil, append(w("U8", 4), other), w("U8", 2, 2))),
		`it overlaps a shard of "module.w" in memory`:                ErrOf(planOf(append(w("U8", 4), other), append(w("U8", 4), other))),
		"strides [0] make its rows overlap":                          ErrOf(planOf([]Shard{{Name: "w", DType: "U8", Shape: dims{4}, Strides: dims{0}}}, w("U8", 4))),
	} {
		WantError(t, err, errs.ErrRange, `tensor "w"`, cause)
	}
}

func TestShardsOverlapExactlyIfTheyShareAByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var shards []Shard
		for i := range 3 {
			s := Shard{Name: fmt.Sprint(i), DType: "U8", Shape: dims{int64(i + 1), 0, 0}, Offset: between(t, 0, 40), Strides: make(dims, 3)}
			s.Shape[1], s.Shape[2] = between(t, 1, 3), between(t, 1, 3)
			span := int64(1)
			for _, d := range rapid.Permutation([]int{0, 1, 2}).Draw(t, "order") {
				s.Strides[d] = span + between(t, 0, 5)
				span += (s.Shape[d] - 1) * s.Strides[d]
			}
			shards = append(shards, s)
		}
		l, taken := layoutOf(shards...), make([]byte, 1024)
		for _, piece := range pieces([][]byte{taken}, l.Memory(0, l.Size())) {
			copy(piece, bytes.Repeat([]byte{1}, len(piece)))
		}
		if err, want := l.CheckWritable(), int64(bytes.Count(taken, []byte{1})) < l.Size(); (err != nil) != want {
			t.Fatalf("they overlap: %v; the check says %v", want, err)
		}
	})
}

func TestAManifestThatIsCutShortOrTooLongIsRefused(t *testing.T) {
	manifest := layoutOf(split("a", "F32", dims{300, 8}, 1, 1, 2), Shard{Name: "b", DType: "I64", Buffer: 1}).Manifest()
	for n := 1; n < len(manifest); n++ {
		WantError(t, ErrOf(NewIndex([][]byte{manifest, manifest[:n]})), errs.ErrRange, "the manifest of source 1 is malformed")
	}
	WantError(t, ErrOf(NewIndex([][]byte{append(slices.Clone(manifest), 0)})), errs.ErrRange, "malformed")
}

func TestNamesThatInflateWithoutEndAreRefused(t *testing.T) {
	names := slices.Repeat([]string{strings.Repeat("w", MaxName)}, 100)
	b := indexBuilder{Index: Must(NewIndex([][]byte{nil})), sets: map[string]*nameSet{}, budget: nameBudget{bytes: maxNameBytes - 99*MaxName}}
	WantError(t, b.addSource(0, encodeManifest([]*group{{form: form{dtype: "U8"}, tensors: []held{{names: names}}}})), errs.ErrLimit, "bytes of their names")
}

// Whatever a manifest says, a plan reads only within the source's packed bytes, and fills its destination.
func FuzzManifest(f *testing.F) {
	a, b := split("a", "F32", dims{3, 8}, 1, 1, 2), Shard{Name: "b", DType: "F4", Shape: dims{2, 3}, Offset: 100}
	dst := layoutOf(a, b)
	f.Add(dst.Manifest())
	f.Add(layoutOf(split("a", "F32", a.Shape, 0, 0, 2), split("a", "F32", a.Shape, 0, 1, 2), b).Manifest())
	f.Fuzz(func(t *testing.T, manifest []byte) {
		index, err := NewIndex([][]byte{manifest})
		if err != nil {
			return
		}
		plan, err := NewPlan(dst, index, 0)
		if err != nil {
			return
		}
		var size int64
		for _, r := range plan.Reads(0, dst.Size())[0].Src {
			size += r.Size * int64(r.Count)
			if r.Offset < 0 || r.Stride < 0 || r.Offset+int64(r.Count-1)*r.Stride+r.Size > index.Size(0) {
				t.Fatalf("%+v is not within %d bytes", r, index.Size(0))
			}
		}
		wantEqual(t, size, dst.Size())
	})
}
