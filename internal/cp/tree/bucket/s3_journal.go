package bucket

import (
	"encoding/json"
	"os"
	"sync"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// A journal is a local file that lists a multipart upload and the parts that the store has acknowledged, as lines of
// JSON. It is never synced, since a line that is lost costs only the sending of that part again.
type journal struct {
	file    *os.File // holds the lock
	version string   // of the source

	mu            sync.Mutex
	upload        upload // the first line
	parts         map[int32]part
	reused, saved int64 // bytes of the parts that this copy has skipped, and sent
}

type upload struct {
	Key, ID string
	// Of is a hash of the source's version and of the request that began the upload.
	Of           string
	ChecksumType types.ChecksumType
}

type part struct {
	Number int32
	// Sent has the size and the checksums of the request, and the other two are the response.
	Sent        string
	ETag, CRC32 *string
}

// openJournal fails if another copy has it.
func openJournal(path string) (*journal, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, err
	}
	j, lines := &journal{file: f, parts: make(map[int32]part)}, json.NewDecoder(f)
	var whole int64
	for err := lines.Decode(&j.upload); err == nil; {
		whole = lines.InputOffset()
		var p part
		err = lines.Decode(&p)
		if err == nil {
			j.parts[p.Number] = p
		}
	}
	_ = f.Truncate(whole) // a crash may have cut the last line short
	return j, nil
}

// write ignores errors, since a copy works without a journal.
func (j *journal) write(line any) { _ = json.NewEncoder(j.file).Encode(line) }

// restart forgets the upload, and returns it.
func (j *journal) restart(next upload) (old upload) {
	j.mu.Lock()
	defer j.mu.Unlock()
	old, j.upload = j.upload, next
	clear(j.parts)
	_ = j.file.Truncate(0)
	if next.ID != "" {
		j.reused = 0
		j.write(next)
	}
	return old
}

func (j *journal) current() upload {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.upload
}

// reuse returns a part if the store has it with the same size and checksums.
func (j *journal) reuse(number int32, sent string, size int64) (_ part, ok bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.parts[number].Sent != sent {
		return part{}, false
	}
	j.reused += size
	return j.parts[number], true
}

func (j *journal) add(p part, size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.parts[p.Number], j.saved = p, j.saved+size
	j.write(p)
}

// close removes a journal that lists no upload.
func (j *journal) close() (reused, saved int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.upload.ID == "" {
		_ = os.Remove(j.file.Name())
	}
	_ = j.file.Close()
	return j.reused, j.saved
}
