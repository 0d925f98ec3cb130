// Package hook lets Ferry's own packages reach what lies behind a public type, without adding to its API.
//
// The type embeds a [To] under an unexported alias. The one method that this gives it is unexported too, so
// only [Follow] can call it.
package hook

// To points at a T.
type To[T any] struct{ target T }

// New returns a hook to target.
func New[T any](target T) To[T] { return To[T]{target} }

func (h To[T]) follow() T { return h.target }

func (h *To[T]) point(target T) { h.target = target }

// Point aims the hook of a value that another package's type defines.
func Point[T any](front interface{ point(T) }, target T) { front.point(target) }

// A Front is a value that embeds a To[T].
type Front[T any] interface{ follow() T }

// Follow returns what lies behind front.
func Follow[T any](front Front[T]) T { return front.follow() }
