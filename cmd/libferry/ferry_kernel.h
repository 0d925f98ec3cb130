/*
 * Lets a CUDA kernel start Ferry's transfers and wait for them. docs/guides/kernels.md is the guide to this header.
 *
 * The kernel writes commands to a ring in host memory, and a proxy on the CPU carries them out. The GPU does not drive
 * a NIC, and DOCA is not used. This has been compiled by nvcc and run on CPU threads, but has never run on a GPU.
 *
 * Any number of threads may call these functions at once, each for itself. A ring serves the kernels of one GPU, of
 * compute capability 7.0 or later. If it was made for FERRY_NO_DEVICE it serves CPU threads instead.
 *
 * Timeouts are in nanoseconds, and zero polls.
 */
#ifndef FERRY_KERNEL_H
#define FERRY_KERNEL_H

#include "ferry.h"

#ifdef __CUDACC__
#define FERRY_KERNEL_FUNCTION static __host__ __device__ inline
#else
#define FERRY_KERNEL_FUNCTION static inline
#endif

#ifndef __CUDA_ARCH__
#include <sched.h>
#include <time.h>
#elif __CUDA_ARCH__ < 700
#error "ferry_kernel.h needs compute capability 7.0, from which the threads of a warp can wait for each other"
#endif

/* What FERRY_ADDRESS of a ring points at. */
typedef struct ferry_kernel_ring ferry_kernel_ring;
/* A command's serial number. */
typedef uint64_t ferry_kernel_serial;

enum { FERRY_NO_SIGNAL = 0 };

/* ---- The interface ---- */

/*
 * Starts a prepared request, and then raises the signal, if there is one. Until a request's previous start is done,
 * another gives FERRY_ACTIVE.
 *
 * The transfer sees what this thread has written, and what others wrote before a barrier with it. It waits while the
 * ring is full. Commands may be done in any order.
 */
FERRY_KERNEL_FUNCTION ferry_kernel_serial ferry_kernel_start(ferry_kernel_ring *ring, ferry_kernel_handle request, ferry_kernel_handle signal);

/* The same for a copy between two regions, of which at most one is a peer's. If that is src, this is a get. */
FERRY_KERNEL_FUNCTION ferry_kernel_serial ferry_kernel_put(ferry_kernel_ring *ring, ferry_kernel_handle dst, uint64_t dst_offset,
	ferry_kernel_handle src, uint64_t src_offset, uint64_t size, ferry_kernel_handle signal);

/*
 * Waits for a command. FERRY_OK means that every byte is in place, and that the signal has been raised. After any status
 * but FERRY_PENDING, the command no longer touches the local memory. A ring that has been stopped gives FERRY_CLOSED.
 *
 * A serial need not be waited for. Once later commands have filled the ring again, it may give the failure of one of those.
 */
FERRY_KERNEL_FUNCTION ferry_status ferry_kernel_wait(ferry_kernel_ring *ring, ferry_kernel_serial serial, int64_t timeout);

/*
 * Waits until one of this ring's own signals has been raised count times in all. The bytes of the sender's first count
 * commands with that signal are then in place. Once it never can be, this gives FERRY_PEER_LOST; FERRY_REVOKED if the
 * sender's ring has stopped, or one of those commands has failed; or FERRY_CLOSED.
 *
 * After either wait, other threads need a barrier with this one before they read the bytes. They must not read them
 * through the read-only cache, as __ldg and const __restrict__ do.
 */
FERRY_KERNEL_FUNCTION ferry_status ferry_kernel_wait_signal(ferry_kernel_ring *ring, ferry_kernel_handle signal, uint64_t count, int64_t timeout);

/* ---- The rest is private. internal/driver/kernelring has the same layout, and describes it ---- */

enum { FERRY_KERNEL_LAYOUT = 1 };
enum { FERRY_KERNEL_START = 1, FERRY_KERNEL_PUT = 2 };
enum { FERRY_KERNEL_OPEN = 0, FERRY_KERNEL_STOPPING = 1, FERRY_KERNEL_STOPPED = 2 };
enum { FERRY_KERNEL_STATUS_BITS = 8, FERRY_KERNEL_SIGNALS = 4096, FERRY_KERNEL_FIRST_SIGNAL = 1 << 30 };

typedef struct {
	uint64_t serial;
	uint32_t operation, signal, dst, src;
	uint64_t dst_offset, src_offset, size, unused[2];
} ferry_kernel_command;

typedef struct {
	uint64_t latest, failed;
} ferry_kernel_result;

struct ferry_kernel_ring {
	uint64_t layout, slots;
	ferry_kernel_command *commands;
	const ferry_kernel_result *results;
	const uint64_t *signals, *state;
	uint64_t unused[10];
	uint64_t serials;
};

#ifdef __CUDA_ARCH__

/* These have the scope of the system, since the other side is the CPU. */
static __device__ inline uint64_t ferry_kernel_acquire(const uint64_t *word) {
	uint64_t value;
	asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
	return value;
}

static __device__ inline void ferry_kernel_release(uint64_t *word, uint64_t value) {
	asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

/* The counter is in the GPU's own memory, so this needs no atomics from PCIe. */
static __device__ inline uint64_t ferry_kernel_increment(uint64_t *word) { return atomicAdd((unsigned long long *)word, 1ull) + 1; }

static __device__ inline uint64_t ferry_kernel_now(void) {
	uint64_t now;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

/* Each poll crosses PCIe, which the transfers need too. */
static __device__ inline void ferry_kernel_pause(void) { __nanosleep(500); }

#else

static inline uint64_t ferry_kernel_acquire(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static inline void ferry_kernel_release(uint64_t *word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
static inline uint64_t ferry_kernel_increment(uint64_t *word) { return __atomic_add_fetch(word, 1, __ATOMIC_RELAXED); }

static inline uint64_t ferry_kernel_now(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * FERRY_SECOND + (uint64_t)now.tv_nsec;
}

static inline void ferry_kernel_pause(void) { sched_yield(); }

#endif

FERRY_KERNEL_FUNCTION uint64_t ferry_kernel_number(uint64_t word) { return word >> FERRY_KERNEL_STATUS_BITS; }
FERRY_KERNEL_FUNCTION ferry_status ferry_kernel_status(uint64_t word) { return (ferry_status)(word & ((1 << FERRY_KERNEL_STATUS_BITS) - 1)); }

/* Pauses between two polls, unless the time has run out. *began is zero at first. */
FERRY_KERNEL_FUNCTION int ferry_kernel_may_poll(uint64_t *began, int64_t timeout) {
	if (timeout >= 0) {
		uint64_t now = ferry_kernel_now();
		if (*began == 0) *began = now;
		if ((int64_t)(now - *began) >= timeout) return 0;
	}
	ferry_kernel_pause();
	return 1;
}

FERRY_KERNEL_FUNCTION ferry_kernel_serial ferry_kernel_post(ferry_kernel_ring *ring, uint32_t operation, uint32_t dst, uint64_t dst_offset,
	uint32_t src, uint64_t src_offset, uint64_t size, uint32_t signal) {
	if (ring->layout != FERRY_KERNEL_LAYOUT) return 0;
	uint64_t serial = ferry_kernel_increment(&ring->serials), slot = serial & (ring->slots - 1);
	while (ferry_kernel_number(ferry_kernel_acquire(&ring->results[slot].latest)) + ring->slots < serial) {
		if (ferry_kernel_acquire(ring->state) != FERRY_KERNEL_OPEN) return serial;
		ferry_kernel_pause();
	}
	ferry_kernel_command *command = &ring->commands[slot];
	command->operation = operation;
	command->signal = signal;
	command->dst = dst;
	command->src = src;
	command->dst_offset = dst_offset;
	command->src_offset = src_offset;
	command->size = size;
	ferry_kernel_release(&command->serial, serial);
	return serial;
}

FERRY_KERNEL_FUNCTION ferry_kernel_serial ferry_kernel_start(ferry_kernel_ring *ring, ferry_kernel_handle request, ferry_kernel_handle signal) {
	return ferry_kernel_post(ring, FERRY_KERNEL_START, 0, 0, request, 0, 0, signal);
}

FERRY_KERNEL_FUNCTION ferry_kernel_serial ferry_kernel_put(ferry_kernel_ring *ring, ferry_kernel_handle dst, uint64_t dst_offset,
	ferry_kernel_handle src, uint64_t src_offset, uint64_t size, ferry_kernel_handle signal) {
	return ferry_kernel_post(ring, FERRY_KERNEL_PUT, dst, dst_offset, src, src_offset, size, signal);
}

FERRY_KERNEL_FUNCTION ferry_status ferry_kernel_wait(ferry_kernel_ring *ring, ferry_kernel_serial serial, int64_t timeout) {
	if (ring->layout != FERRY_KERNEL_LAYOUT || serial == 0) return FERRY_INVALID;
	const ferry_kernel_result *result = &ring->results[serial & (ring->slots - 1)];
	uint64_t began = 0;
	for (int stopped = 0;;) {
		uint64_t latest = ferry_kernel_acquire(&result->latest);
		if (ferry_kernel_number(latest) == serial) return ferry_kernel_status(latest);
		if (ferry_kernel_number(latest) > serial) {
			uint64_t failed = ferry_kernel_acquire(&result->failed);
			return ferry_kernel_number(failed) >= serial ? ferry_kernel_status(failed) : (ferry_status)FERRY_OK;
		}
		if (stopped) return FERRY_CLOSED;
		/* The result may have come just before the ring stopped, so it is read once more. */
		stopped = ferry_kernel_acquire(ring->state) == FERRY_KERNEL_STOPPED;
		if (!stopped && !ferry_kernel_may_poll(&began, timeout)) return FERRY_PENDING;
	}
}

FERRY_KERNEL_FUNCTION ferry_status ferry_kernel_wait_signal(ferry_kernel_ring *ring, ferry_kernel_handle signal, uint64_t count, int64_t timeout) {
	if (ring->layout != FERRY_KERNEL_LAYOUT) return FERRY_INVALID;
	uint32_t index = signal - FERRY_KERNEL_FIRST_SIGNAL;
	if (index >= FERRY_KERNEL_SIGNALS) return FERRY_BAD_HANDLE;
	uint64_t began = 0;
	do {
		uint64_t word = ferry_kernel_acquire(&ring->signals[index]);
		if (ferry_kernel_number(word) >= count) return FERRY_OK;
		if (ferry_kernel_status(word) != FERRY_OK) return ferry_kernel_status(word);
	} while (ferry_kernel_may_poll(&began, timeout));
	return FERRY_PENDING;
}

#endif
