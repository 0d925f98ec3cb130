package engine

// A queue is a list of requests that is threaded through them, so that joining it does not allocate
// and leaving it from the middle takes constant time.
type queue struct {
	first, last *entry
}

// An entry is one request's place in one queue.
type entry struct {
	request    *Request
	queue      *queue
	prev, next *entry
}

func (q *queue) push(e *entry, r *Request) {
	*e = entry{request: r, queue: q, prev: q.last}
	if q.last == nil {
		q.first = e
	} else {
		q.last.next = e
	}
	q.last = e
}

func (q *queue) pushFront(e *entry, r *Request) {
	*e = entry{request: r, queue: q, next: q.first}
	if q.first == nil {
		q.last = e
	} else {
		q.first.prev = e
	}
	q.first = e
}

// leave does nothing if the entry is in no queue.
func (e *entry) leave() {
	q := e.queue
	if q == nil {
		return
	}
	if e.prev == nil {
		q.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		q.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	*e = entry{}
}
