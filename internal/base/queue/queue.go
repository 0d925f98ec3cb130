// Package queue is a list that is threaded through its members, so that joining it does not allocate
// and leaving it from the middle takes constant time.
package queue

// Of is a queue of T. The zero value is empty.
type Of[T any] struct {
	first, last *Entry[T]
}

// An Entry is one member's place in one queue.
type Entry[T any] struct {
	Value      T
	queue      *Of[T]
	prev, next *Entry[T]
}

// First returns the entry at the front, or nil.
func (q *Of[T]) First() *Entry[T] { return q.first }

// Push puts value at the back, in an entry that is in no queue.
func (q *Of[T]) Push(e *Entry[T], value T) {
	*e = Entry[T]{Value: value, queue: q, prev: q.last}
	if q.last == nil {
		q.first = e
	} else {
		q.last.next = e
	}
	q.last = e
}

// PushFront is Push for the front.
func (q *Of[T]) PushFront(e *Entry[T], value T) {
	*e = Entry[T]{Value: value, queue: q, next: q.first}
	if q.first == nil {
		q.last = e
	} else {
		q.first.prev = e
	}
	q.first = e
}

// Next returns the entry behind this one, or nil.
func (e *Entry[T]) Next() *Entry[T] { return e.next }

// Queued reports whether the entry is in a queue.
func (e *Entry[T]) Queued() bool { return e.queue != nil }

// Leave does nothing if the entry is in no queue.
func (e *Entry[T]) Leave() {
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
	*e = Entry[T]{}
}
