// How other processes and RDMA NICs reach device memory.
//
// An importer opens the exporter's memfd through /proc. It maps it read-only, so that a write through a mapping is a
// crash, and keeps a shared lock on it, by which cuMemFree knows of it.

struct handle {
	pid_t pid;
	int fd, ordinal;
	char unused[36]; // so that a handle which is passed wrongly is of no use
	size_t size;
	ino_t inode;
};
_Static_assert(sizeof(struct handle) == sizeof(CUipcMemHandle), "a handle is 64 bytes");

static ino_t inode_of(int fd) {
	struct stat status;
	return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static int reopen(pid_t pid, int fd) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
	return open(path, O_RDWR | O_CLOEXEC);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr at) {
	ENTER(SOUND_CONTEXT);
	struct range *r = find(at);
	REQUIRE(r && r->start == at && r->kind == DEVICE && r->context == current(), CUDA_ERROR_INVALID_VALUE);
	struct handle h = {.pid = getpid(), .fd = r->fd, .ordinal = ordinal_of(r->context), .size = r->size, .inode = inode_of(r->fd)};
	memcpy(handle, &h, sizeof h);
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *at, CUipcMemHandle handle, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	struct handle h;
	memcpy(&h, &handle, sizeof h);
	REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(h.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
	for (struct range *r = ranges; r; r = r->next) {
		REQUIRE(r->kind != IMPORTED || r->context != current() || inode_of(r->fd) != h.inode, CUDA_ERROR_INVALID_HANDLE);
	}
	int fd = reopen(h.pid, h.fd);
	char *bytes = inode_of(fd) != h.inode || flock(fd, LOCK_SH) ? MAP_FAILED : mmap(NULL, h.size, PROT_READ, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED) {
		close(fd);
		return CUDA_ERROR_INVALID_HANDLE;
	}
	*at = take_addresses(h.size);
	add_range((struct range){.kind = IMPORTED, .start = *at, .size = h.size, .bytes = bytes, .fd = fd, .exporter = h.ordinal});
	current()->imports[h.ordinal]++;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr at) {
	ENTER(CONTEXT);
	return remove_range(__func__, at, IMPORTED, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	*value = attributes[attribute];
	return *value < 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// Exchanges an attribute of every device. A negative one is unknown, as to an old driver.
CUresult fakeSet(int attribute, int *value) {
	LOCKED;
	int old = attributes[attribute];
	attributes[attribute] = *value;
	*value = old;
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr at) {
	ENTER(SOUND_CONTEXT);
	struct range *r = find(at);
	REQUIRE(r && r->kind <= RESERVED && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUDA_ERROR_INVALID_VALUE);
	if (r->kind == RESERVED) return CUDA_ERROR_NOT_SUPPORTED;
	r->synchronous = *(const unsigned *)value;
	return CUDA_SUCCESS;
}

// The dma-buf is the memfd, from its file position on.
CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr at, size_t size, CUmemRangeHandleType type, unsigned long long flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(attributes[CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED] > 0, CUDA_ERROR_NOT_SUPPORTED);
	REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags <= CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(at % getpagesize() == 0 && size % getpagesize() == 0 && size > 0, CUDA_ERROR_INVALID_VALUE);
	struct range *r = find(at);
	if (r && r->kind == RESERVED) return CUDA_ERROR_NOT_SUPPORTED; // it is in no one memfd
	REQUIRE(r && r->kind == DEVICE && r->context == current(), CUDA_ERROR_INVALID_VALUE);
	if (!resolve(current(), at, size)) return violate(__func__, "it passes the allocation's end", 1);
	*(int *)fd = reopen(getpid(), r->fd);
	return lseek(*(int *)fd, at - r->start, SEEK_SET) < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(attributes[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS] == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST,
	        CUDA_ERROR_NOT_SUPPORTED);
	REQUIRE(target == 0 && scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, CUDA_ERROR_INVALID_VALUE);
	while (paused) pthread_cond_wait(&resumed, &lock);
	return CUDA_SUCCESS;
}

// A NIC keeps the allocations that it was given, whatever is mapped at their addresses later.
static char *pin(const struct range *r) {
	char *bytes = mmap(NULL, r->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (bytes == MAP_FAILED) abort();
	for (struct mapping *m = r->mappings; m; m = m->next) {
		if (mmap(bytes + (m->start - r->start), m->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, m->allocation->fd, 0) == MAP_FAILED) abort();
	}
	return bytes;
}

// Stands in for a peer-memory module: registers device memory for a NIC, or with a change of -1 deregisters those bytes.
CUresult fakeRegister(char **bytes, CUdeviceptr at, size_t size, int change) {
	LOCKED;
	struct range *r = find(at);
	REQUIRE(r && (r->kind == RESERVED || (r->kind == DEVICE && r->synchronous)), CUDA_ERROR_INVALID_VALUE);
	if (change > 0) {
		REQUIRE((*bytes = resolve(r->context, at, size)), CUDA_ERROR_INVALID_VALUE);
		if (r->kind == RESERVED) *bytes = pin(r) + (at - r->start);
	} else if (r->kind == RESERVED) {
		munmap(*bytes - (at - r->start), r->size);
	}
	r->registrations += change;
	return CUDA_SUCCESS;
}
