// Gives the tests the header's own code, which they call on threads of the CPU.
#include "ferry_kernel.h"

uint64_t start(ferry_kernel_ring *ring, uint64_t request, uint64_t signal) { return ferry_kernel_start(ring, request, signal); }

uint64_t put(ferry_kernel_ring *ring, uint64_t dst, uint64_t dst_offset, uint64_t src, uint64_t src_offset, uint64_t size, uint64_t signal) {
	return ferry_kernel_put(ring, dst, dst_offset, src, src_offset, size, signal);
}

uint64_t post(ferry_kernel_ring *ring, uint64_t operation) { return ferry_kernel_post(ring, operation, 0, 0, 0, 0, 0, 0); }

int64_t await(ferry_kernel_ring *ring, uint64_t serial, int64_t timeout) { return ferry_kernel_wait(ring, serial, timeout); }

int64_t await_signal(ferry_kernel_ring *ring, uint64_t signal, uint64_t count, int64_t timeout) {
	return ferry_kernel_wait_signal(ring, signal, count, timeout);
}
