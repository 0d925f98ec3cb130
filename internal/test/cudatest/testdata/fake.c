// A strict fake of the CUDA driver, with two devices. This file has the rules that every call is held to, and
// the controls, whose names start with fake. Whatever a correct program never does is a violation, which is
// remembered for the test to find, even where a real driver might let it pass.
//
// One lock covers everything. Functions have the names that the library exports, with their suffixes.

#define _GNU_SOURCE
#ifdef HAVE_CUDA_H
#include <cuda.h>
#else
#include "api.h"
#endif

#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEVICES = 2, FIRST_HANDLE = 70 }; // a CUdevice is not its ordinal
static const size_t CAPACITY = (size_t)2 << 30;

struct CUctx_st {
	int references, resources;
	size_t allocated;
	bool peers[DEVICES];
	int imports[DEVICES]; // imports from each, which give peer access only while they last
	CUresult crash;       // which every call gives for the rest of the process
	CUstream legacy;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DEVICES];
static bool initialized;
static char violation[256];

static int attributes[256] = {
	[CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED] = 1,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS] = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST,
	[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING] = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
	[CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED] = 1,
};

static __thread CUcontext stack[8];
static __thread int depth;
static __thread CUstreamCaptureMode capture_mode;

static CUcontext current(void) { return depth > 0 ? stack[depth - 1] : NULL; }
static int ordinal_of(CUcontext c) { return c - contexts; }
static bool has_peer(CUcontext c, CUcontext peer) { return c->peers[ordinal_of(peer)] || c->imports[ordinal_of(peer)] > 0; }

static CUresult violate(const char *where, const char *what, CUresult result) {
	if (!violation[0]) snprintf(violation, sizeof violation, "%s: %s", where, what);
	return result;
}

static struct counter {
	char name[48];
	long calls, fails_in; // the call that brings fails_in to zero fails
	CUresult failure;
} counters[128];

static struct counter *counter_of(const char *name) {
	struct counter *t = counters;
	while (t->name[0] && strcmp(t->name, name) != 0) t++;
	if (!t->name[0]) snprintf(t->name, sizeof t->name, "%s", name);
	return t;
}

// What a call needs. One that frees something does so even after a crash.
enum need { NOTHING, INIT, CONTEXT, SOUND_CONTEXT };

static CUresult admit(const char *name, enum need need) {
	struct counter *t = counter_of(name);
	t->calls++;
	if (t->fails_in > 0 && --t->fails_in == 0) return t->failure;
	if (need >= INIT && !initialized) return violate(name, "cuInit has not been called", CUDA_ERROR_NOT_INITIALIZED);
	if (need < CONTEXT) return CUDA_SUCCESS;
	if (!current() || current()->references == 0) return violate(name, "no context is current", CUDA_ERROR_INVALID_CONTEXT);
	if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) violate(name, "it could spoil another thread's capture", 0);
	return need == SOUND_CONTEXT ? current()->crash : CUDA_SUCCESS;
}

static void unlock(int *unused) {
	(void)unused;
	pthread_mutex_unlock(&lock);
}

#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)
#define ENTER(need) \
	LOCKED; \
	for (CUresult refusal = admit(__func__, need); refusal;) return refusal
#define REQUIRE(condition, result) \
	if (!(condition)) return violate(__func__, "it is not so that " #condition, result)

#include "memory.c"
#include "stream.c"
#include "device.c"
#include "virtual.c"
#include "export.c"
#include "cufile.c"

// Has a function fail once, at its nth call from now. Zero undoes that.
CUresult fakeFail(const char *name, long nth, CUresult failure) {
	LOCKED;
	counter_of(name)->fails_in = nth;
	counter_of(name)->failure = failure;
	return CUDA_SUCCESS;
}

// Counts the calls of the functions whose names have a prefix.
CUresult fakeCalls(const char *prefix, long *calls) {
	LOCKED;
	*calls = 0;
	for (struct counter *t = counters; t->name[0]; t++) {
		if (strncmp(t->name, prefix, strlen(prefix)) == 0) *calls += t->calls;
	}
	return CUDA_SUCCESS;
}

// Counts references to contexts, and what has been made in them.
CUresult fakeLive(long *live) {
	LOCKED;
	*live = registered_files;
	for (int i = 0; i < DEVICES; i++) *live += contexts[i].references + contexts[i].resources;
	return CUDA_SUCCESS;
}

// Takes the first violation since the last call, or an empty string.
CUresult fakeViolation(char text[256]) {
	LOCKED;
	memcpy(text, violation, sizeof violation);
	violation[0] = 0;
	return CUDA_SUCCESS;
}

// Stops every stream, or lets them go on.
CUresult fakePause(int pause) {
	LOCKED;
	paused = pause;
	pthread_cond_broadcast(&resumed);
	return CUDA_SUCCESS;
}

// Does to a device's context what a kernel's bad access does.
CUresult fakeCrash(int ordinal, CUresult result) {
	LOCKED;
	contexts[ordinal].crash = result;
	return CUDA_SUCCESS;
}

// Makes an allocation look like one of cuMemAllocManaged.
CUresult fakeManage(CUdeviceptr at) {
	LOCKED;
	struct range *r = find(at);
	REQUIRE(r && r->kind == DEVICE, CUDA_ERROR_INVALID_VALUE);
	r->managed = true;
	return CUDA_SUCCESS;
}
