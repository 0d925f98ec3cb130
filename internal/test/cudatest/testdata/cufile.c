// A strict fake of cuFile. What its manual forbids is a violation, and so is whatever it would quietly send through host
// memory. Entries are carried out only when they are polled for, a few at a time and out of order.
//
// It keeps three habits of libcufile 1.14. It holds a descriptor of its own for each file. Cancelling drops the events.
// And a failed entry may fail the poll, after which the others are forgotten but still land, until the batch is destroyed.

#ifdef HAVE_CUFILE_H
#include <cufile.h>
#else
#include "cufile_api.h"
#endif

#include <errno.h>

// These are in the order of cudatest.Setting.
enum { STATUS, CONTROL, FORCED, BATCH_SIZE, FAILED_ENTRY_FAILS_POLL, SETTINGS };
static int settings[SETTINGS] = {[STATUS] = 1 << CU_FILE_NVME_SUPPORTED, [BATCH_SIZE] = 128};

static bool cufile_open;
static int registered_files;

static struct file {
	struct file *next;
	int fd, own, in_flight;
	ino_t inode;
} *files;

static struct buffer {
	struct buffer *next;
	CUdeviceptr base;
	size_t size;
	int in_flight;
} *buffers;

struct entry {
	CUfileIOParams_t *params, submitted;
	struct range *range;
	struct buffer *buffer;
	char *bytes;
};

struct batch {
	CUcontext context;
	unsigned size, count, polls;
	bool forgotten;
	struct entry entries[];
};

static CUfileError_t status_of(int code) { return (CUfileError_t){code, CUDA_SUCCESS}; }

#define FILE_REQUIRE(condition) \
	if (!(condition)) return status_of(violate(__func__, "it is not so that " #condition, (CUresult)CU_FILE_INVALID_VALUE))
#define FILE_ENTER(need) \
	LOCKED; \
	for (CUresult refusal = admit(__func__, need); refusal;) return status_of(refusal); \
	FILE_REQUIRE(cufile_open)

// The program seems to have opened the library already, as a kernel without modules needs.
long cuFileUseCount(void) { return 1; }

CUfileError_t cuFileDriverOpen(void) {
	LOCKED;
	CUresult refusal = admit(__func__, NOTHING);
	cufile_open |= !refusal;
	return status_of(refusal);
}

CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *p) {
	FILE_ENTER(NOTHING);
	*p = (CUfileDrvProps_t){.nvfs = {.dstatusflags = settings[STATUS], .dcontrolflags = settings[CONTROL]}, .max_batch_io_size = settings[BATCH_SIZE]};
	return status_of(CU_FILE_SUCCESS);
}

CUfileError_t cuFileGetParameterBool(CUFileBoolConfigParameter_t parameter, bool *value) {
	FILE_ENTER(NOTHING);
	FILE_REQUIRE(parameter == CUFILE_PARAM_FORCE_COMPAT_MODE);
	*value = settings[FORCED];
	return status_of(CU_FILE_SUCCESS);
}

static struct file **link_of_file(CUfileHandle_t handle) {
	struct file **link = &files;
	while (*link && *link != handle) link = &(*link)->next;
	return link;
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *handle, CUfileDescr_t *d) {
	FILE_ENTER(NOTHING);
	FILE_REQUIRE(d->type == CU_FILE_HANDLE_TYPE_OPAQUE_FD && !d->fs_ops);
	int fd = d->handle.fd, flags = fcntl(fd, F_GETFL);
	FILE_REQUIRE(flags >= 0 && (flags & O_DIRECT));
	FILE_REQUIRE(!(flags & (O_APPEND | O_NONBLOCK | O_NOATIME | O_NOFOLLOW)));
	FILE_REQUIRE(settings[STATUS] && !settings[FORCED]);
	for (struct file *f = files; f; f = f->next) FILE_REQUIRE(f->fd != fd);
	struct file f = {files, fd, fcntl(fd, F_DUPFD_CLOEXEC, 0), 0, inode_of(fd)};
	*handle = files = memcpy(malloc(sizeof f), &f, sizeof f);
	registered_files++;
	return status_of(CU_FILE_SUCCESS);
}

void cuFileHandleDeregister(CUfileHandle_t handle) {
	LOCKED;
	admit(__func__, NOTHING);
	struct file **link = link_of_file(handle), *f = *link;
	if (!f || f->in_flight > 0) return (void)violate(__func__, "the file is unknown, or has I/O in flight", 0);
	if (inode_of(f->fd) != f->inode) violate(__func__, "the descriptor has been closed", 0);
	*link = f->next;
	close(f->own);
	free(f);
	registered_files--;
}

static struct buffer **link_of_buffer(const void *base) {
	struct buffer **link = &buffers;
	while (*link && (*link)->base != (CUdeviceptr)base) link = &(*link)->next;
	return link;
}

CUfileError_t cuFileBufRegister(const void *base, size_t size, int flags) {
	FILE_ENTER(SOUND_CONTEXT);
	struct range *r = find((CUdeviceptr)base);
	FILE_REQUIRE(r && r->kind == DEVICE && !r->managed && r->context == current());
	FILE_REQUIRE(size > 0 && resolve(current(), (CUdeviceptr)base, size) && flags == 0);
	if (*link_of_buffer(base)) return status_of(CU_FILE_MEMORY_ALREADY_REGISTERED);
	struct buffer b = {buffers, (CUdeviceptr)base, size, 0};
	buffers = memcpy(malloc(sizeof b), &b, sizeof b);
	r->registrations++;
	current()->resources++;
	return status_of(CU_FILE_SUCCESS);
}

CUfileError_t cuFileBufDeregister(const void *base) {
	FILE_ENTER(CONTEXT);
	struct buffer **link = link_of_buffer(base), *b = *link;
	struct range *r = find((CUdeviceptr)base);
	FILE_REQUIRE(b && b->in_flight == 0 && r && r->context == current());
	*link = b->next;
	free(b);
	r->registrations--;
	current()->resources--;
	return status_of(CU_FILE_SUCCESS);
}

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *handle, unsigned size) {
	FILE_ENTER(SOUND_CONTEXT);
	FILE_REQUIRE(size >= 1 && size <= (unsigned)settings[BATCH_SIZE]);
	struct batch *b = *handle = calloc(1, sizeof *b + size * sizeof *b->entries);
	b->context = current();
	b->size = size;
	current()->resources++;
	return status_of(CU_FILE_SUCCESS);
}

static void hold(struct entry *e, int change) {
	((struct file *)e->submitted.fh)->in_flight += change;
	e->range->registrations += change;
	if (e->buffer) e->buffer->in_flight += change;
}

// A failure of "cuFileEntry" that a test has asked for is the status of the entry, or CUFILE_COMPLETE for half its bytes.
static CUfileIOEvents_t carry_out(struct batch *b, unsigned index) {
	struct entry e = b->entries[index];
	CUfileIOParams_t *p = &e.submitted;
	int fault = admit("cuFileEntry", NOTHING), fd = ((struct file *)p->fh)->fd;
	if (fault == CUFILE_TIMEOUT) return (CUfileIOEvents_t){p->cookie, CUFILE_TIMEOUT, 0}; // it is still in flight
	b->entries[index] = b->entries[--b->count];
	if (memcmp(e.params, p, sizeof *p) != 0) violate("cuFileBatchIOSubmit", "the parameters changed in flight", 0);
	size_t size = fault ? p->u.batch.size / 8192 * 4096 : p->u.batch.size;
	ssize_t n = p->opcode == CUFILE_WRITE ? pwrite(fd, e.bytes, size, p->u.batch.file_offset) : pread(fd, e.bytes, size, p->u.batch.file_offset);
	hold(&e, -1);
	if (fault && fault != CUFILE_COMPLETE) return (CUfileIOEvents_t){p->cookie, fault, p->u.batch.size}; // the count means nothing
	return (CUfileIOEvents_t){p->cookie, n < 0 ? CUFILE_FAILED : CUFILE_COMPLETE, n < 0 ? -errno : n};
}

// One that is made to fail has started half of its entries.
CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned count, CUfileIOParams_t *params, unsigned flags) {
	LOCKED;
	struct batch *b = handle;
	CUresult refusal = admit(__func__, SOUND_CONTEXT);
	FILE_REQUIRE(b->context == current() && b->count == 0 && !b->forgotten);
	FILE_REQUIRE(count >= 1 && count <= b->size && flags == 0);
	for (CUfileIOParams_t *p = params; p < params + (refusal ? count / 2 : count); p++) {
		CUdeviceptr at = (CUdeviceptr)p->u.batch.devPtr_base + p->u.batch.devPtr_offset;
		size_t size = p->u.batch.size;
		struct file *f = *link_of_file(p->fh);
		struct entry e = {.params = p, .range = find(at), .buffer = *link_of_buffer(p->u.batch.devPtr_base)};
		FILE_REQUIRE(p->mode == CUFILE_BATCH && (p->opcode == CUFILE_READ || p->opcode == CUFILE_WRITE));
		FILE_REQUIRE(f && inode_of(f->fd) == f->inode);
		FILE_REQUIRE((fcntl(f->fd, F_GETFL) & O_ACCMODE) != (p->opcode == CUFILE_READ ? O_WRONLY : O_RDONLY));
		FILE_REQUIRE(size > 0 && size <= (e.buffer ? 16 << 20 : 1 << 20));
		FILE_REQUIRE((at | size | p->u.batch.file_offset | p->u.batch.devPtr_offset) % 4096 == 0);
		FILE_REQUIRE(e.buffer ? p->u.batch.devPtr_offset >= 0 && p->u.batch.devPtr_offset + size <= e.buffer->size : p->u.batch.devPtr_offset == 0);
		FILE_REQUIRE(e.range && e.range->context == current() && !e.range->managed && (e.bytes = resolve(current(), at, size)));
		memcpy(&e.submitted, p, sizeof *p);
		hold(&e, 1);
		b->entries[b->count++] = e;
	}
	b->forgotten = refusal;
	return status_of(refusal);
}

CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t handle, unsigned least, unsigned *count, CUfileIOEvents_t *events, struct timespec *timeout) {
	LOCKED;
	struct batch *b = handle;
	CUresult refusal = admit(__func__, SOUND_CONTEXT);
	FILE_REQUIRE(b->context == current() && !b->forgotten && b->count > 0);
	FILE_REQUIRE(least <= *count && *count <= b->size && timeout && timeout->tv_nsec < 1000000000);
	unsigned most = paused ? 0 : ++b->polls * 7 % 11, n = 0;
	while (!refusal && n < *count && n < most && b->count > 0) {
		unsigned index = (b->polls + n) * 31 % b->count;
		if (n == 3) {
			events[n++] = (CUfileIOEvents_t){b->entries[index].submitted.cookie, CUFILE_PENDING, 0};
			continue;
		}
		CUfileIOEvents_t e = events[n++] = carry_out(b, index);
		if (e.status == CUFILE_FAILED && settings[FAILED_ENTRY_FAILS_POLL]) refusal = (CUresult)CU_FILE_INTERNAL_ERROR;
		if (e.status == CUFILE_TIMEOUT) break;
	}
	b->forgotten = refusal;
	if (!refusal) *count = n;
	return status_of(refusal);
}

CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t handle) {
	FILE_ENTER(CONTEXT);
	((struct batch *)handle)->forgotten = true;
	return status_of(CU_FILE_SUCCESS);
}

void cuFileBatchIODestroy(CUfileBatchHandle_t handle) {
	LOCKED;
	struct batch *b = handle;
	admit(__func__, CONTEXT);
	if (b->context != current()) violate(__func__, "the batch is another context's", 0);
	if (b->count > 0 && !b->forgotten) violate(__func__, "the batch has been neither drained nor cancelled", 0);
	while (b->count > 0) carry_out(b, 0);
	b->context->resources--;
	free(b);
}

// Exchanges one of the settings.
CUresult fakeCuFile(int setting, int *value) {
	LOCKED;
	int old = settings[setting];
	settings[setting] = *value;
	*value = old;
	return CUDA_SUCCESS;
}
