// Package shm moves frames between processes on one host, through a ring in shared memory for each
// direction.
//
// The sender gathers into the ring and the receiver scatters out of it, so neither process ever
// touches the other's memory, and the two copies overlap on two cores. Each ring is a sealed memfd,
// passed over a Unix socket that then serves as the doorbell and reports the peer's death.
package shm

// Transport is the shared-memory transport.
type Transport struct{}

// Name returns "shm".
func (Transport) Name() string { return "shm" }
