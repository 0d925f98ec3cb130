package kvbench

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func configFor(name string, prefillTP, decodeTP int64) Config {
	return Config{
		Model: Must(model.Find(name)), PrefillTP: prefillTP, DecodeTP: decodeTP, PageTokens: bench.Auto, Layout: "NHD",
		Op: "READ", Memory: "register", Share: "pool", PoolSize: bench.Auto, Lengths: []int64{8192}, Iterations: 1, Speed: 1, Depth: 1,
	}
}

func TestShapesOfAPrompt(t *testing.T) {
	for _, c := range []struct {
		model, layout          string
		prefillTP, decodeTP    int64
		piece, pieces, regions int
	}{
		{"llama-3.1-70b", "NHD", 8, 8, 4 << 10, 81920, 160},
		{"Llama-3.1-8B", "NHD", 1, 1, 32 << 10, 32768, 64},
		{"qwen3-8b", "NHD", 2, 2, 16 << 10, 36864, 72},
		{"deepseek-v3", "NHD", 1, 1, 72 << 10, 7808, 61},
		{"deepseek-v3", "NHD", 8, 16, 72 << 10, 7808, 61},
		{"llama-3.1-70b", "NHD", 4, 8, 256, 1310720, 160},
		{"llama-3.1-70b", "NHD", 8, 2, 256, 1310720, 160},
		{"llama-3.1-70b", "HND", 4, 8, 4 << 10, 81920, 160},
		{"llama-3.1-70b", "NHD", 8, 16, 4 << 10, 81920, 160}, // both have one head
	} {
		config := configFor(c.model, c.prefillTP, c.decodeTP)
		config.Layout = c.layout
		s := Must(planFor(config, 1<<40)).shape
		if pieces := s.loadOf(s.pagesFor(8192)).pieces; s.groups[0].Piece != c.piece || pieces != c.pieces || s.regions() != c.regions {
			t.Errorf("%+v: got %d pieces of %d in %d regions", c, pieces, s.groups[0].Piece, s.regions())
		}
	}
}

func TestRanksMustShareOutTheHeads(t *testing.T) {
	WantError(t, ErrOf(planFor(configFor("qwen3-8b", 3, 3), 1<<40)), nil, "--tp is 3", "8 KV heads")
	WantError(t, ErrOf(planFor(configFor("qwen3-8b", 8, 12), 1<<40)), nil, "--decode_tp is 12")
	WantError(t, ErrOf(planFor(configFor("deepseek-v3", 2, 3), 1<<40)), nil, "multiple")
	WantError(t, ErrOf(planFor(configFor("qwen3-8b", 0, 1), 1<<40)), nil, "--tp is 0")
}

// mixed has, for each rank of one, a full layer of 128 B a token, two sliding ones of 256 B, and a state of 1,408 B.
const mixed = `{"num_hidden_layers": 4, "layer_types": ["sliding_attention", "linear_attention", "sliding_attention", "full_attention"],
	"num_key_value_heads": 2, "swa_num_key_value_heads": 4, "head_dim": 16, "sliding_window": 40,
	"linear_num_key_heads": 2, "linear_key_head_dim": 8, "linear_num_value_heads": 4, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 4,
	"mamba_ssm_dtype": "float32"}`

func TestOnlyAWindowIsMovedAndAStateOnce(t *testing.T) {
	const chunks = `{"num_hidden_layers": 1, "layer_types": ["chunked_attention"], "attention_chunk_size": 64, "num_key_value_heads": 1, "head_dim": 1}`
	const state = (2*2*8+4*8)*3*2 + 4*8*8*4
	for _, c := range []struct {
		config                string
		ranks, tokens         int64
		full, windowed, state int64
	}{
		{mixed, 1, 0, 0, 0, 0},
		{mixed, 1, 1, 16 * 128, 16 * 512, state},
		{mixed, 1, 40, 48 * 128, 48 * 512, state},
		{mixed, 1, 50, 64 * 128, 64 * 512, state}, // from token 10, in the first page
		{mixed, 1, 56, 64 * 128, 48 * 512, state},
		{mixed, 1, 8192, 8192 * 128, 48 * 512, state},
		{mixed, 2, 8192, 8192 * 64, 48 * 256, state / 2},
		{mixed, 4, 8192, 8192 * 64, 48 * 128, (2*8+8)*3*2 + 8*8*4}, // two ranks hold each of two heads
		{chunks, 1, 128, 0, 64 * 4, 0},
		{chunks, 1, 129, 0, 16 * 4, 0},
	} {
		s := Must(planFor(configFor(TempFile(t, "config.json", c.config), c.ranks, c.ranks), 1<<40)).shape
		if got := s.loadOf(s.pagesFor(c.tokens)); got.bytes != c.full+c.windowed+c.state || got.windowed != c.windowed || got.state != c.state {
			t.Errorf("%d tokens at TP %d: got %+v, want %d, %d and %d", c.tokens, c.ranks, got, c.full, c.windowed, c.state)
		}
	}
}

func TestCompressedTokensShareAPage(t *testing.T) {
	config := configFor(TempFile(t, "config.json",
		`{"num_hidden_layers": 1, "compress_ratios": [128], "head_dim": 512, "qk_rope_head_dim": 64, "sliding_window": 128}`), 8, 8)
	s := Must(planFor(config, 1<<40)).shape
	if got := s.loadOf(s.pagesFor(8192)); got.bytes-got.state != (8192/128+256)*1024 {
		t.Errorf("got %+v", got)
	}
	config.PageTokens = 64
	WantError(t, ErrOf(planFor(config, 1<<40)), nil, "--page_size is 64", "128 tokens")
}

func TestPoolsHaveAWindowAndAStateForEachPromptThatTheyHold(t *testing.T) {
	s := Must(planFor(configFor(TempFile(t, "config.json", mixed), 1, 1), 1<<40)).shape
	if got := s.capacityOf(1000, 1600).pages; !slices.Equal(got, []int{40, 10, 10, 10, 1000}) {
		t.Errorf("the groups %+v have %v pages", s.groups, got)
	}
}

func TestPoolsFitTheMachineAndSaySo(t *testing.T) {
	for _, c := range []struct {
		given, memory, most int64
		notes               []string
	}{
		{bench.Auto, 1 << 40, 4 << 30, []string{"scaled to fit"}},
		{bench.Auto, 2 << 30, 512 << 20, []string{"scaled down from 16,384 tokens", "1/4 of the 2 GiB", "in parts"}},
		{1 << 40, 8 << 30, 4 << 30, []string{"scaled down", "1/2"}},
		{64 << 20, 8 << 30, 96 << 20, []string{"in parts"}},
	} {
		config := configFor("llama-3.1-8b", 1, 2)
		config.PoolSize = c.given
		p := Must(planFor(config, c.memory))
		if both := int64(p.shape.poolSize(prefill, p.capacity.pages) + p.shape.poolSize(decode, p.capacity.pages)); both > c.most || both < c.most/2 {
			t.Errorf("%+v: the pools take %d", c, both)
		}
		for _, note := range c.notes {
			if !strings.Contains(p.Notes(), note) {
				t.Errorf("%+v: the notes are %q", c, p.Notes())
			}
		}
	}
	WantError(t, ErrOf(planFor(configFor("llama-3.1-8b", 1, 1), 1<<20)), nil, "too much for the 1 MiB")
}
