package weightbench

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func configFor(name string, tp, receiverTP, receivers int64) Config {
	return Config{
		Model: Must(model.Find(name)), TP: tp, ReceiverTP: receiverTP, Receivers: receivers, Sharding: "tp", ReceiverSharding: "tp",
		MaxBytes: 1 << 20, Iterations: 1, Memory: "register",
	}
}

// runJob has all the ranks in this process.
func runJob(t *testing.T, c Config, status func(own *rank, line string)) (Row, error) {
	ranks := star.Config{Timeout: Patience, Host: Must(star.ThisHost())}
	ranks.RankInfo = launch.RankInfo{Size: c.Ranks(), Root: filepath.Join(ShortTempDir(t), "root"), Secret: Noise(1, 16)}
	for number := 1; number < ranks.Size; number++ {
		follower := ranks
		follower.Rank = number
		followed := Begin(func() error { return Follow(t.Context(), follower) })
		defer func() { Check(t, Await(t, followed, "a rank to be dismissed")) }()
	}
	job := Must(Lead(t.Context(), ranks))
	defer job.Close()
	return job.Run(Context(t), Must(job.Plan(t.Context(), c)), func(line string) { status(job.own, line) })
}

func TestEveryReceiverFetchesAllOfItsShardsInEachUpdate(t *testing.T) {
	c := configFor("qwen3-8b", 2, 3, 2)
	c.Sharding, c.ReceiverSharding, c.Spare, c.Transport = "rows", "columns", true, "tcp"
	row := Must(runJob(t, c, func(*rank, string) {}))
	if row.ReceivedBytes != 2*row.ModelBytes || row.PublisherBytes < row.ModelBytes || row.PublisherBytes > row.ReceivedBytes ||
		row.Seconds <= 0 || row.Updates != 1 || row.Path != "tcp" {
		t.Errorf("got %+v", row)
	}
}

func TestWrongBytesFailTheRun(t *testing.T) {
	_, err := runJob(t, configFor("llama-3.1-8b", 1, 1, 1), func(own *rank, line string) {
		if line == "Update 2 of 2" {
			own.shards = slices.Clone(own.shards)
			own.shards[3].Extent = []int64{0, 0} // so that the trainer leaves it as it was
		}
	})
	WantError(t, err, nil, "rank 1 on ", "verification failed", "self_attn.k_proj.weight")
}

func TestAModelIsScaledInProportionAndKeepsItsRows(t *testing.T) {
	for _, name := range model.Names() {
		whole := Must(Must(model.Find(name)).Weights())
		for _, most := range []int64{64 << 10, 256 << 20, 8 << 30} {
			scaled, layers, err := scale(whole, most)
			Check(t, err)
			if size := int64(scaled.bytes()); size > most || size < most*7/10 {
				t.Errorf("%s has %d bytes, for at most %d", name, size, most)
			}
			embedding := scaled.Weights[len(scaled.Weights)-3]
			if most > 1<<20 && (embedding.Shape[1] != whole.Outer[0].Shape[1] || embedding.Elements()*2 > most/10 || layers < 1) {
				t.Errorf("%s in %d bytes has %d layers and %+v", name, most, layers, embedding)
			}
		}
		_, _, err := scale(whole, 10)
		WantError(t, err, nil, "--max_bytes is 10")
	}
}

func TestTheCopiesOnTheFullestHostDecideTheSize(t *testing.T) {
	c := configFor("llama-3.1-8b", 1, 2, 2)
	c.MaxBytes, c.Spare = bench.Auto, true
	sites, hosts := slices.Repeat([]site{{Memory: 16 << 30}}, 5), []string{"a", "b", "b", "b", "b"}
	if size := Must(planAt(c, sites, hosts)).tensors.bytes(); size > 1<<30 || size < 1000<<20 {
		t.Errorf("four copies of %v bytes are not a quarter of the memory", size)
	}
	c.MaxBytes = 3 << 30
	WantError(t, ErrOf(planAt(c, sites, hosts)), nil, "--max_bytes of at most 2147483648")
}
