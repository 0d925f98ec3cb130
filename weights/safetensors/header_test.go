package safetensors

import (
	"encoding/binary"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
	"github.com/ferry-xfer/ferry/store/s3"
)

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

var badFiles = map[string]string{
	"it has 0 bytes":                        "",
	"a Git LFS pointer":                     "version https://git-lfs.github.com/spec/v1\n",
	"a zip file":                            "PK\x03\x04\x00\x00\x08\x08",
	"give a header of more than 100000000":  strings.Repeat("\xff", 16),
	"the header ends at byte 10, and the":   fileOf("{}", "")[:9],
	"it is not JSON: unexpected end":        fileOf("", ""),
	"it is not JSON: invalid character '{'": fileOf("{}{}", ""),
	"exceeded max depth":                    fileOf(strings.Repeat("[", 20000), ""),
	"it is not UTF-8":                       fileOf("{\"\xff\":1}", ""),
	"`[]` is not an object":                 fileOf("[]", ""),
	"__metadata__ is not an object of":      fileOf(`{"__metadata__":{"step":1}}`, ""),
	`"w" appears twice`:                     holding("w", "w"),
	"a name must have 1 to 1024 bytes":      holding(""),
	"tensor \"w\": `null` is not an object": fileOf(`{"w":null}`, ""),
	`tensor "w": it has no dtype`:           fileOf(`{"w":{"DType":"U8"}}`, ""),
	`tensor "w": it has no shape`:           fileOf(`{"w":{"dtype":"U8","data_offsets":[0,1]}}`, "x"),
	"are not a start and an end":            fileOf(object(member("w", "U8", "[0]", 1, 0)), "x"),
	"the dtype `\"int4\"` is not one of":    fileOf(object(member("w", "int4", "[1]", 0, 1)), "x"),
	"\"shape\" is `null`":                   fileOf(object(member("w", "U8", "null", 0, 1)), "x"),
	"\"shape\" has `-1`":                    fileOf(object(member("w", "U8", "[-1,-1]", 0, 1)), "x"),
	"\"shape\" has `1.0`":                   fileOf(object(member("w", "U8", "[1.0]", 0, 1)), "x"),
	"\"data_offsets\" has `-1`":             fileOf(object(member("w", "U8", "[1]", -1, 0)), "x"),
	"larger than 64 PiB":                    fileOf(object(member("w", "U8", "[4294967296,4294967296]", 0, 0)), ""),
	"description is longer than":            fileOf(object(member("w", "U8", "["+strings.Repeat("1,", maxEntry)+"1]", 0, 1)), "x"),
	"is not a whole number of bytes":        fileOf(object(member("w", "F4", "[3]", 0, 2)), "xx"),
	"F32 [1] takes 4 bytes, and its":        fileOf(object(member("w", "F32", "[1]", 0, 1)), "x"),
	`tensors "a" and "b" overlap`:           fileOf(object(member("b", "U8", "[2]", 1, 3), member("a", "U8", "[2]", 0, 2)), "xxx"),
	`1 bytes before tensor "w"`:             fileOf(object(member("w", "U8", "[1]", 1, 2)), "xx"),
	`cut short: tensor "w" ends 3 bytes`:    fileOf(object(member("w", "F32", "[]", 0, 4)), "x"),
	"its last 2 bytes belong to no tensor":  holding("w") + "\r\n",
}

func TestAMalformedFileIsRefusedWithItsNameAndTheCause(t *testing.T) {
	agent := newAgent(t)
	for cause, content := range badFiles {
		path := TempFile(t, "bad.safetensors", content)
		WantError(t, ErrOf(namesAt(t, agent, path, s3.Config{})), ferry.ErrRange, path, cause)
	}
}

func TestWhatTheFormatAllowsIsRead(t *testing.T) {
	header := ` {"__metadata__":null, "b":{"extra":[{}],"data_offsets":[0,3],"shape":[4],"dtype":"F6_E2M3"},` + "\n" + member("a", "F32", "[0,7]", 0, 0) + "}   "
	if names := Must(namesAt(t, newAgent(t), TempFile(t, "odd", fileOf(header, "xxx")), s3.Config{})); names != "a b" {
		t.Fatalf("got %q", names)
	}
}

// onlyLength is a file whose first bytes are all that may be read.
type onlyLength uint64

func (l onlyLength) ReadAt(p []byte, off int64) (int, error) {
	if off != 0 || len(p) != lengthSize {
		return 0, io.ErrClosedPipe
	}
	return binary.Encode(p, binary.LittleEndian, l)
}

func TestAHeaderOrIndexOverTheLimitIsNotRead(t *testing.T) {
	WantError(t, ErrOf(readHeader(onlyLength(maxJSON+1), 1<<40)), ferry.ErrRange, "more than 100000000 bytes")
	WantError(t, ErrOf(readIndex(onlyLength(0), maxJSON+1)), ferry.ErrLimit, "an index may have 100000000")
}

// A header that is accepted has tensors that fill the rest of the file, and overlap nowhere.
func FuzzHeader(f *testing.F) {
	written := Must(os.ReadFile("testdata/model-00002-of-00002.safetensors"))
	f.Add(written[lengthSize:len(written)-13], uint16(13))
	for _, content := range badFiles {
		if len(content) > lengthSize && len(content) < 1000 {
			f.Add([]byte(strings.TrimRight(content[lengthSize:], "x")), uint16(strings.Count(content, "x")))
		}
	}
	f.Fuzz(func(t *testing.T, header []byte, data uint16) {
		file := strings.NewReader(fileOf(string(header), strings.Repeat("x", int(data))))
		entries, err := readHeader(file, file.Size())
		if err != nil {
			WantError(t, err, ferry.ErrRange)
			WantPlainText(t, err)
			return
		}
		var shards []shard.Shard
		for _, e := range entries {
			shards = append(shards, shard.Shard{Name: e.Name, DType: e.DType, Shape: e.Shape, Offset: e.start})
		}
		layout := Must(shard.NewLayout(shards, []int64{file.Size()}))
		Check(t, layout.CheckWritable())
		if layout.Size() != int64(data) {
			t.Fatalf("the tensors have %d of %d bytes", layout.Size(), data)
		}
	})
}
