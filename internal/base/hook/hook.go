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
func Point[T any](holder interface{ point(T) }, target T) { holder.point(target) }

// A Holder is a value that embeds a To[T].
type Holder[T any] interface{ follow() T }

// Follow returns what lies behind holder.
func Follow[T any](holder Holder[T]) T { return holder.follow() }
