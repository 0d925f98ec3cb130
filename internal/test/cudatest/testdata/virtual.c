// Virtual memory management. An allocation is a memfd, and so is its shareable handle. A reservation is a range whose
// bytes are mapped over, and are writable only if some device may write them.

enum { GRANULARITY = 64 << 10 };

// Allocations are never freed, so that a use after their end is seen.
struct allocation {
	int fd, references, mappings;
	size_t size;
	bool exportable;
	CUcontext context;
};

static struct allocation *allocation_of(CUmemGenericAllocationHandle handle) { return (struct allocation *)(uintptr_t)handle; }

static CUmemGenericAllocationHandle new_allocation(struct allocation a) {
	a.references = 1;
	a.context->resources++;
	return (uintptr_t)memcpy(malloc(sizeof a), &a, sizeof a);
}

static void free_if_unused(struct allocation *a) {
	if (a->references > 0 || a->mappings > 0) return;
	close(a->fd);
	a->context->resources--;
}

static bool is_device(CUmemLocation l) { return l.type == CU_MEM_LOCATION_TYPE_DEVICE && l.id >= 0 && l.id < DEVICES; }

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option) {
	ENTER(INIT);
	REQUIRE(is_device(properties->location) && option == 0, CUDA_ERROR_INVALID_VALUE);
	*granularity = GRANULARITY;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties, unsigned long long flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(size > 0 && size % GRANULARITY == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_device(properties->location), CUDA_ERROR_INVALID_VALUE);
	int fd = memfd_create("cuda-fake", MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, size)) return CUDA_ERROR_OUT_OF_MEMORY;
	bool exportable = properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	*handle = new_allocation((struct allocation){.fd = fd, .size = size, .exportable = exportable, .context = &contexts[properties->location.id]});
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *at) {
	ENTER(SOUND_CONTEXT);
	struct mapping *m = mapping_at(find((CUdeviceptr)at), (CUdeviceptr)at);
	if (!m) return CUDA_ERROR_INVALID_VALUE;
	m->allocation->references++;
	*handle = (uintptr_t)m->allocation;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
	ENTER(CONTEXT);
	REQUIRE(handle && allocation_of(handle)->references > 0, CUDA_ERROR_INVALID_VALUE);
	allocation_of(handle)->references--;
	free_if_unused(allocation_of(handle));
	return current()->crash;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(handle && allocation_of(handle)->references > 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0, CUDA_ERROR_INVALID_VALUE);
	if (!allocation_of(handle)->exportable) return CUDA_ERROR_INVALID_VALUE;
	*(int *)fd = dup(allocation_of(handle)->fd);
	return *(int *)fd < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared, CUmemAllocationHandleType type) {
	ENTER(SOUND_CONTEXT);
	struct stat status;
	REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_INVALID_VALUE);
	REQUIRE((uintptr_t)shared <= INT32_MAX && fstat((uintptr_t)shared, &status) == 0, CUDA_ERROR_INVALID_VALUE);
	int fd = fcntl((uintptr_t)shared, F_DUPFD_CLOEXEC, 0);
	*handle = new_allocation((struct allocation){.fd = fd, .size = status.st_size, .context = current()});
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *at, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(size > 0 && size % getpagesize() == 0 && alignment == 0 && hint == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
	char *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
	*at = (take_addresses(size + GRANULARITY) + GRANULARITY - 1) & -(CUdeviceptr)GRANULARITY;
	add_range((struct range){.kind = RESERVED, .start = *at, .size = size, .bytes = bytes});
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr at, size_t size) {
	ENTER(CONTEXT);
	struct range *r = find(at);
	REQUIRE(r && r->size == size && !r->mappings, CUDA_ERROR_INVALID_VALUE);
	return remove_range(__func__, at, RESERVED, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
	ENTER(SOUND_CONTEXT);
	struct range *r = find(at);
	struct allocation *a = allocation_of(handle);
	REQUIRE(a && a->references > 0 && size > 0 && size <= a->size && offset == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(r && r->kind == RESERVED && size <= r->start + r->size - at, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(at % GRANULARITY == 0 && size % GRANULARITY == 0, CUDA_ERROR_INVALID_VALUE);
	for (struct mapping *m = r->mappings; m; m = m->next) REQUIRE(m->start >= at + size || at >= m->start + m->size, CUDA_ERROR_INVALID_VALUE);
	if (mmap(r->bytes + (at - r->start), size, PROT_READ, MAP_SHARED | MAP_FIXED, a->fd, 0) == MAP_FAILED) abort();
	struct mapping m = {.next = r->mappings, .start = at, .size = size, .allocation = a};
	r->mappings = memcpy(malloc(sizeof m), &m, sizeof m);
	a->mappings++;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) {
	ENTER(CONTEXT);
	struct range *r = find(at);
	struct mapping *m = mapping_at(r, at);
	REQUIRE(m && m->start == at && m->size == size, CUDA_ERROR_INVALID_VALUE);
	if (is_awaited(r)) violate(__func__, "a stream has work for the memory", 0);
	if (mmap(r->bytes + (at - r->start), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) abort();
	struct mapping **link = &r->mappings;
	while (*link != m) link = &(*link)->next;
	*link = m->next;
	m->allocation->mappings--;
	free_if_unused(m->allocation);
	free(m);
	return current()->crash;
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc *access, size_t count) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(size > 0 && count == 1 && is_device(access->location), CUDA_ERROR_INVALID_VALUE);
	bool writes = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	REQUIRE(writes || access->flags == CU_MEM_ACCESS_FLAGS_PROT_READ, CUDA_ERROR_INVALID_VALUE);
	struct range *r = find(at);
	for (CUdeviceptr end = at + size; at < end;) {
		struct mapping *m = mapping_at(r, at);
		REQUIRE(m && m->start == at && m->size <= end - at, CUDA_ERROR_INVALID_VALUE);
		m->reached_by[access->location.id] = true;
		if (writes) mprotect(r->bytes + (at - r->start), m->size, PROT_READ | PROT_WRITE);
		at += m->size;
	}
	return CUDA_SUCCESS;
}
