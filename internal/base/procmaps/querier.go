package procmaps

import (
	"os"
	"sync"
)

// A Querier keeps a descriptor open for any number of Readers, since opening one takes as long as five queries. The
// zero value is ready, and must be closed. It is safe for concurrent use.
type Querier struct {
	mu     sync.Mutex
	opened bool
	file   *os.File // or nil
}

func (q *Querier) query(address uint64) (m mapping, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.opened {
		q.opened = true
		q.file, _ = os.Open(path)
	}
	if q.file == nil {
		return m, false
	}
	return query(q.file, address)
}

// Close frees the descriptor. Readers then open their own.
func (q *Querier) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.file != nil {
		_ = q.file.Close() // nothing was written
	}
	q.opened, q.file = true, nil
}
