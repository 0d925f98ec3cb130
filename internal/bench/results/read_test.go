package results

import (
	"encoding/csv"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type machine struct {
	CPU string `json:"cpu"`
}

type row struct {
	Block        int       `json:"block_size"`
	Batch        int       `json:"batch_size"`
	GBps         float64   `json:"gbps"`
	Stddev       float64   `json:"gbps_stddev"`
	Each         []float64 `json:"initiator_gbps,omitempty"`
	Median       float64   `json:"latency_p50_us"`
	Baseline     string    `json:"baseline,omitempty"`
	BaselineGBps float64   `json:"baseline_gbps,omitempty"`
	Path         string    `json:"path"`
	Op           string    `json:"op_type"`
	Command      string    `json:"command"`
	Machine      machine   `json:"machine"`
}

func csvOf(rows ...row) string {
	var text strings.Builder
	write := CSV(&text)
	for _, r := range rows {
		_ = write(r)
	}
	return text.String()
}

func jsonOf(rows ...row) (text string) {
	for _, r := range rows {
		text += string(Must(json.Marshal(r))) + "\n"
	}
	return text
}

func read(t *testing.T, text string) (*Run, error) {
	return Read(TempFile(t, "run", text))
}

func TestCSVHasEveryFieldInEveryRow(t *testing.T) {
	got := csvOf(row{Block: 8, GBps: 1e-7, Each: []float64{1, 2.5}, Command: `a, "b"`}, row{Baseline: "fio", Machine: machine{"Z80"}})
	want := `block_size,batch_size,gbps,gbps_stddev,initiator_gbps,latency_p50_us,baseline,baseline_gbps,path,op_type,command,machine.cpu
8,0,0.0000001,0,1 2.5,0,,,,,"a, ""b""",
0,0,0,0,,0,fio,,,,,Z80
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTextIsNeverAFormula(t *testing.T) {
	for _, text := range []string{"=1+1", "+1", "-1", "@A1", "\t=1", " =1", "'=1"} {
		written := csvOf(row{Command: text})
		if cells := Must(csv.NewReader(strings.NewReader(written)).ReadAll())[1]; !slices.Contains(cells, "'"+text) {
			t.Errorf("%q is written as %q", text, cells)
		}
		if got := Must(read(t, written)).records[0]["command"]; got != text {
			t.Errorf("%q is read back as %q", text, got)
		}
	}
}

const nixlbenchTable = `WARNING: Adjusting num_iter to 1008
Op type (--op_type=[READ,WRITE])                            : READ
Secret key (--obj_secret_key=key)                           : hunter2
----------------------------------------
Block Size (B)      Batch Size     B/W (GB/Sec)   Avg Lat. (us)  Avg Prep (us)  P99 Prep (us)
----------------------------------------
4096                1              1.500000       2.7            9.0            9.0
[1700000000.1] [host:1:0] UCX  WARN  something
8192                1              2.250000       3.6            9.0            9.0
`

func TestEveryFormatReadsAlike(t *testing.T) {
	rows := []row{{Block: 4096, Batch: 1, GBps: 1.5, Op: "READ"}, {Block: 8192, Batch: 1, GBps: 2.25, Op: "READ"}}
	for _, plain := range []string{
		jsonOf(rows...), string(Must(json.MarshalIndent(rows, "", " "))), "A note\n" + jsonOf(rows...),
		csvOf(rows...), csvOf(rows[0]) + csvOf(rows[1]), "A title\n\n" + csvOf(rows...) + ",,,\n",
		strings.NewReplacer(",", ";", "1.5", "1,5").Replace(csvOf(rows...)), strings.ReplaceAll(csvOf(rows...), ",", "\t"),
		nixlbenchTable, strings.ReplaceAll(nixlbenchTable, "\n", "\n 0: "),
		"Op (--op_type=[]) : READ\nBlock Size (B)  Batch Size  Avg Lat. (us)  B/W (MiB/Sec)  B/W (GB/Sec)\n4096 1 2 1430 1.5\n8192 1 3 2145 2.25\n",
		"Op (--op_type=[]) : READ\nBlock Size (B)  Batch Size  B/W (GB/Sec)  Aggregate B/W (GB/Sec)  Network Util (%)\n4096 1 .7 1.5 1\n8192 1 1 2.25 2\n",
	} {
		windows := strings.ReplaceAll(plain+"\n\n", "\n", "\r\n")
		for _, text := range []string{plain, "\ufeff" + windows, Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))} {
			run, err := read(t, text)
			if err != nil || len(run.records) != len(rows) {
				t.Fatalf("%q: got %v, %v", text, run, err)
			}
			for i, r := range run.records {
				if r.number("block_size") != float64(rows[i].Block) || r.number("gbps") != rows[i].GBps || r["op_type"] != "READ" || r["obj_secret_key"] != "" {
					t.Errorf("%q: row %d is %v", text, i, r)
				}
			}
		}
	}
}

func TestBadFilesAreRefusedByLine(t *testing.T) {
	good := jsonOf(row{Block: 8, Batch: 1, GBps: 1})
	for text, want := range map[string]string{
		"":                                      "no results",
		"hello\n":                               "no results",
		good + "\n" + good[:20]:                 "line 3: it is not JSON",
		"note\n" + good + `{"gbps": 1}`:         "line 3: it has no block_size",
		good + `{"model":"m","isl":1,"gbps":1}`: "line 2: it measures KV prompts",
		"note\nblock_size,batch_size,gbps\n8,1,1\n8,1\n": "line 4: it has 2 cells",
		"block_size,batch_size,gbps\n8,1,fast\n":         `line 2: gbps is "fast"`,
		"block_size,batch_size,gbps\n8,1,NaN\n":          `line 2: gbps is "NaN"`,
		"block_size;batch_size;gbps\n4.096;1;1\n":        `line 2: block_size is "4.096"`,
		nixlbenchTable + "16384 1":                       "line 10: it ends before B/W",
	} {
		WantError(t, ErrOf(read(t, text)), nil, "run: ", want)
	}
}
