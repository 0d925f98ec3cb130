// Device memory and page-locked host memory.
//
// A device pointer is not an address that the CPU can use, and is never given out twice. Its bytes are in a memfd,
// which other processes and NICs map.

enum kind { DEVICE, RESERVED, IMPORTED, HOST_ALLOCATED, HOST_REGISTERED };

// A mapping backs part of a reserved range: see virtual.c.
struct mapping {
	struct mapping *next;
	CUdeviceptr start;
	size_t size;
	struct allocation *allocation;
	bool reached_by[DEVICES];
};

static struct range {
	struct range *next;
	enum kind kind;
	CUcontext context;
	CUdeviceptr start;
	size_t size;
	struct mapping *mappings;
	bool portable, synchronous, managed;
	bool unmapped; // kernels cannot use its host address
	int registrations; // with NICs
	int exporter;    // the device that an import is on
	char *bytes;
	int fd;
} *ranges;

static CUdeviceptr next_device_address = 0x5e00000000000000;

// Allocations may adjoin. Those of a page or more start on one.
static CUdeviceptr take_addresses(size_t size) {
	size_t page = getpagesize(), alignment = size < page ? 256 : page;
	CUdeviceptr at = (next_device_address + alignment - 1) & -alignment;
	next_device_address = at + size;
	return at;
}

// Leaves what it finds at the front of the list.
static struct range *find(CUdeviceptr at) {
	for (struct range **link = &ranges, *r; (r = *link); link = &r->next) {
		if (at - r->start < r->size) {
			*link = r->next;
			r->next = ranges;
			return ranges = r;
		}
	}
	return NULL;
}

static struct mapping *mapping_at(const struct range *r, CUdeviceptr at) {
	struct mapping *m = r ? r->mappings : NULL;
	while (m && at - m->start >= m->size) m = m->next;
	return m;
}

static bool is_backed_for(CUcontext c, const struct range *r, CUdeviceptr at, CUdeviceptr end) {
	for (struct mapping *m; at < end; at = m->start + m->size) {
		if (!(m = mapping_at(r, at)) || !m->reached_by[ordinal_of(c)]) return false;
	}
	return true;
}

static bool kernel_reaches(CUcontext c, const struct range *r, CUdeviceptr at, size_t size) {
	if (r->kind == RESERVED) return is_backed_for(c, r, at, at + size);
	if (r->unmapped) return false;
	if (r->context == c) return true;
	return r->kind == DEVICE ? has_peer(c, r->context) : r->portable;
}

// Returns NULL unless the bytes lie in one range that the device reaches.
static char *resolve(CUcontext c, CUdeviceptr at, size_t size) {
	struct range *r = find(at);
	return r && size <= r->size && at - r->start <= r->size - size && kernel_reaches(c, r, at, size) ? r->bytes + (at - r->start) : NULL;
}

static void add_range(struct range r) {
	r.next = ranges;
	r.context = current();
	r.context->resources++;
	ranges = memcpy(malloc(sizeof r), &r, sizeof r);
}

static bool is_awaited(const struct range *r);

static CUresult remove_range(const char *function, CUdeviceptr at, enum kind kind, CUresult if_unknown) {
	struct range *r = find(at);
	if (!r || r->start != at || r->kind != kind) return violate(function, "there is no such memory", if_unknown);
	if (r->context != current()) return violate(function, "the memory is another context's", CUDA_ERROR_INVALID_CONTEXT);
	if (is_awaited(r)) violate(function, "a stream has work for the memory", 0);
	if (kind == HOST_REGISTERED && msync((void *)(at & -(CUdeviceptr)getpagesize()), r->size, MS_ASYNC) != 0) {
		violate(function, "the memory was unmapped while it was locked", 0);
	}
	if (r->registrations > 0) violate(function, "a NIC has the memory registered", 0);
	if (kind == DEVICE && flock(r->fd, LOCK_EX | LOCK_NB) != 0) violate(function, "another process has the memory mapped", 0);
	if (kind != HOST_REGISTERED) munmap(r->bytes, r->size);
	if (kind == IMPORTED) {
		r->context->imports[r->exporter]--;
		flock(r->fd, LOCK_UN);
		close(r->fd);
	}
	if (kind == DEVICE) {
		close(r->fd);
		r->context->allocated -= r->size;
	}
	r->context->resources--;
	ranges = r->next;
	free(r);
	return current()->crash;
}

CUresult cuMemAlloc_v2(CUdeviceptr *at, size_t size) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
	if (size > CAPACITY - current()->allocated) return CUDA_ERROR_OUT_OF_MEMORY;
	int fd = memfd_create("cuda-fake", MFD_CLOEXEC);
	char *bytes = fd < 0 || ftruncate(fd, size) ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	memset(bytes, 0xa5, size < 4096 ? size : 4096); // new memory is not zeroed
	*at = take_addresses(size);
	current()->allocated += size;
	add_range((struct range){.kind = DEVICE, .start = *at, .size = size, .bytes = bytes, .fd = fd});
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr at) {
	ENTER(CONTEXT);
	return remove_range(__func__, at, DEVICE, CUDA_ERROR_INVALID_VALUE);
}

static void add_host_range(enum kind kind, void *memory, size_t size, bool portable) {
	add_range((struct range){.kind = kind, .start = (CUdeviceptr)memory, .size = size, .portable = portable, .bytes = memory});
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
	add_host_range(HOST_ALLOCATED, *memory = bytes, size, flags & CU_MEMHOSTALLOC_PORTABLE);
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
	ENTER(CONTEXT);
	return remove_range(__func__, (CUdeviceptr)memory, HOST_ALLOCATED, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(memory && size > 0, CUDA_ERROR_INVALID_VALUE);
	CUdeviceptr start = (CUdeviceptr)memory;
	for (struct range *r = ranges; r; r = r->next) {
		if (r->start < start + size && start < r->start + r->size) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	}
	add_host_range(HOST_REGISTERED, memory, size, flags & CU_MEMHOSTREGISTER_PORTABLE);
	ranges->unmapped = !(flags & CU_MEMHOSTREGISTER_DEVICEMAP) || !attributes[CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM];
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory) {
	ENTER(CONTEXT);
	return remove_range(__func__, (CUdeviceptr)memory, HOST_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr at) {
	ENTER(SOUND_CONTEXT);
	struct range *r = find(at);
	struct mapping *m = mapping_at(r, at);
	if (!r || (r->kind == RESERVED && !m)) return CUDA_ERROR_NOT_FOUND;
	*size = m ? m->size : r->size;
	*start = m ? m->start : r->start;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute attribute, CUdeviceptr at) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CUDA_ERROR_INVALID_VALUE);
	struct range *r = find(at);
	if (r && r->unmapped) at = ~at; // the device's own address for it, which the fake does not follow
	else if (!resolve(current(), at, 1)) return CUDA_ERROR_INVALID_VALUE;
	*(CUdeviceptr *)answer = at;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers, CUdeviceptr at) {
	ENTER(INIT);
	struct range *r = find(at);
	for (unsigned i = 0; i < count; i++) {
		switch (asked[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)answers[i] = !r ? 0 : r->kind <= IMPORTED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)answers[i] = r ? ordinal_of(r->context) : -2; break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)answers[i] = r ? r->start : 0; break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)answers[i] = r ? r->size : 0; break;
		case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: *(bool *)answers[i] = r && r->kind == DEVICE && !r->managed; break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)answers[i] = r && r->managed; break;
		default: return violate(__func__, "the fake lacks an attribute", CUDA_ERROR_INVALID_VALUE);
		}
	}
	return CUDA_SUCCESS;
}
