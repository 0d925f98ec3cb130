// Streams, events and the kernel. Each stream has a thread, which starts late, and looks memory up only when it
// comes to use it. The kernel is a C version of the PTX, whose own text is run by the tests of package cu.

enum { DELAY_MICROSECONDS = 20, HIGHEST_PRIORITY = -5 };

struct row {
	CUdeviceptr dst, src;
	size_t size, padding;
};

// A mark is the work that had been queued on a stream at some moment.
struct mark {
	CUstream stream;
	long queued;
};

struct work {
	struct work *next;
	enum { COPY, FILL, KERNEL, AWAIT_MARK, AWAIT_VALUE } verb;
	struct row row; // a kernel's table is src
	unsigned value;
	struct mark mark;
};

// Streams and events are never freed, so that a use after their end is seen.
struct CUstream_st {
	CUstream next_threaded;
	CUcontext context;
	struct work *first, *last;
	long queued, done;
	int priority;
	bool destroyed, has_thread;
	pthread_cond_t wanted, progressed;
};

struct CUevent_st {
	CUcontext context;
	struct mark mark;
	bool sleeps, destroyed;
};

struct CUmod_st {
	CUcontext context;
	char *text;
};

static CUstream threaded;
static bool paused;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;

static bool is_reached(struct mark m) { return !m.stream || m.stream->done >= m.queued; }

static void await_mark(struct mark m) {
	while (!is_reached(m)) pthread_cond_wait(&m.stream->progressed, &lock);
}

static void nap(int microseconds) {
	pthread_mutex_unlock(&lock);
	usleep(microseconds);
	pthread_mutex_lock(&lock);
}

static bool copy_row(CUcontext c, struct row r) {
	char *dst = resolve(c, r.dst, r.size), *src = resolve(c, r.src, r.size);
	return dst && src && memmove(dst, src, r.size);
}

// Reports whether all the memory was within reach.
static bool perform(CUcontext c, const struct work *w) {
	struct row r = w->row;
	char *bytes;
	switch (w->verb) {
	case COPY: return copy_row(c, r);
	case FILL: return (bytes = resolve(c, r.dst, r.size)) && memset(bytes, w->value, r.size);
	case KERNEL:
		bytes = resolve(c, r.src, r.size);
		for (size_t left = r.size; bytes && left > 0; left -= sizeof r) { // warps run in any order
			if (!copy_row(c, *(struct row *)(bytes + left - sizeof r))) return false;
		}
		return bytes;
	case AWAIT_MARK: await_mark(w->mark); return true;
	case AWAIT_VALUE:
		while ((bytes = resolve(c, r.src, r.size)) && *(volatile unsigned *)bytes < w->value) nap(200);
		return bytes;
	}
	return false;
}

static void *serve(void *stream) {
	CUstream s = stream;
	LOCKED;
	while (s->first || !s->destroyed) {
		if (!s->first) {
			pthread_cond_wait(&s->wanted, &lock);
			continue;
		}
		nap(DELAY_MICROSECONDS);
		while (paused) pthread_cond_wait(&resumed, &lock);
		struct work *w = s->first;
		if (!s->context->crash && !perform(s->context, w)) {
			s->context->crash = violate("a stream", "memory is pageable, freed or out of reach", CUDA_ERROR_ILLEGAL_ADDRESS);
		}
		s->first = w->next;
		free(w);
		s->done++;
		pthread_cond_broadcast(&s->progressed);
	}
	CUstream *link = &threaded;
	while (*link != s) link = &(*link)->next_threaded;
	*link = s->next_threaded;
	return NULL;
}

static bool row_touches(struct row w, const struct range *r) { return w.dst - r->start < r->size || w.src - r->start < r->size; }

static bool is_awaited(const struct range *r) {
	for (CUstream s = threaded; s; s = s->next_threaded) {
		for (struct work *w = s->first; w; w = w->next) {
			if (row_touches(w->row, r)) return true;
			for (size_t i = 0; w->verb == KERNEL && i < w->row.size / sizeof w->row; i++) {
				if (row_touches(((struct row *)w->row.src)[i], r)) return true;
			}
		}
	}
	return false;
}

static CUresult enqueue(CUstream s, struct work w) {
	struct work *queued = memcpy(malloc(sizeof w), &w, sizeof w);
	*(s->first ? &s->last->next : &s->first) = queued;
	s->last = queued;
	s->queued++;
	if (!s->has_thread) {
		pthread_t thread;
		if (pthread_create(&thread, NULL, serve, s) != 0) abort();
		pthread_detach(thread);
		s->has_thread = true;
		s->next_threaded = threaded;
		threaded = s;
	}
	pthread_cond_signal(&s->wanted);
	return CUDA_SUCCESS;
}

static CUstream new_stream(void) {
	CUstream s = calloc(1, sizeof *s);
	s->context = current();
	pthread_cond_init(&s->wanted, NULL);
	pthread_cond_init(&s->progressed, NULL);
	return s;
}

// Gives the handles of the default streams their meaning.
static CUstream named(CUstream s) {
	static __thread CUstream per_thread[DEVICES];
	if (s && s != CU_STREAM_LEGACY && s != CU_STREAM_PER_THREAD) return s;
	CUstream *known = s == CU_STREAM_PER_THREAD ? &per_thread[ordinal_of(current())] : &current()->legacy;
	return *known ? *known : (*known = new_stream());
}

#define REQUIRE_OWN(handle) REQUIRE(handle && !handle->destroyed && handle->context == current(), CUDA_ERROR_INVALID_HANDLE)
#define ENTER_STREAM(s) \
	ENTER(SOUND_CONTEXT); \
	s = named(s); \
	REQUIRE_OWN(s)

CUresult cuStreamCreate(CUstream *s, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
	*s = new_stream();
	current()->resources++;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
	ENTER(SOUND_CONTEXT);
	if (least) *least = 0;
	if (greatest) *greatest = HIGHEST_PRIORITY;
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *s, unsigned flags, int priority) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
	*s = new_stream();
	(*s)->priority = priority;
	current()->resources++;
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream s) {
	ENTER(CONTEXT);
	REQUIRE_OWN(s);
	s->destroyed = true;
	pthread_cond_signal(&s->wanted);
	current()->resources--;
	return current()->crash;
}

CUresult cuStreamQuery(CUstream s) {
	ENTER_STREAM(s);
	return s->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream s) {
	ENTER(CONTEXT);
	s = named(s);
	REQUIRE_OWN(s);
	await_mark((struct mark){s, s->queued});
	return current()->crash;
}

CUresult cuCtxSynchronize(void) {
	ENTER(CONTEXT);
	for (CUstream s = threaded; s; s = s->next_threaded) {
		if (s->context == current()) await_mark((struct mark){s, s->queued});
	}
	return current()->crash;
}

CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned flags) {
	ENTER_STREAM(s);
	REQUIRE(e && !e->destroyed && flags == 0, CUDA_ERROR_INVALID_HANDLE);
	return enqueue(s, (struct work){.verb = AWAIT_MARK, .mark = e->mark});
}

CUresult cuStreamWaitValue32_v2(CUstream s, CUdeviceptr at, cuuint32_t value, unsigned flags) {
	ENTER_STREAM(s);
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	return enqueue(s, (struct work){.verb = AWAIT_VALUE, .row = {.src = at, .size = sizeof value}, .value = value});
}

CUresult cuEventCreate(CUevent *e, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	*e = calloc(1, sizeof **e);
	(*e)->context = current();
	(*e)->sleeps = flags & CU_EVENT_BLOCKING_SYNC;
	current()->resources++;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent e) {
	ENTER(CONTEXT);
	REQUIRE_OWN(e);
	e->destroyed = true;
	current()->resources--;
	return current()->crash;
}

CUresult cuEventRecord(CUevent e, CUstream s) {
	ENTER(SOUND_CONTEXT);
	REQUIRE_OWN(e);
	s = named(s);
	if (s->context != e->context) return CUDA_ERROR_INVALID_HANDLE; // the stream may be a user's mistake
	REQUIRE_OWN(s);
	e->mark = (struct mark){s, s->queued};
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent e) {
	ENTER(SOUND_CONTEXT);
	REQUIRE_OWN(e);
	return is_reached(e->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent e) {
	ENTER(SOUND_CONTEXT);
	REQUIRE_OWN(e);
	REQUIRE(e->sleeps, CUDA_ERROR_INVALID_HANDLE);
	await_mark(e->mark);
	return current()->crash;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s) {
	ENTER_STREAM(s);
	REQUIRE(size > 0 && resolve(current(), dst, size) && resolve(current(), src, size), CUDA_ERROR_INVALID_VALUE);
	return enqueue(s, (struct work){.verb = COPY, .row = {dst, src, size, 0}});
}

// Only tests call this. It takes any host memory, and waits for no stream.
CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
	ENTER(SOUND_CONTEXT);
	char *to = find(dst) ? resolve(current(), dst, size) : (char *)dst;
	char *from = find(src) ? resolve(current(), src, size) : (char *)src;
	REQUIRE(to && from, CUDA_ERROR_INVALID_VALUE);
	memmove(to, from, size);
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream s) {
	ENTER_STREAM(s);
	REQUIRE(resolve(current(), dst, size), CUDA_ERROR_INVALID_VALUE);
	return enqueue(s, (struct work){.verb = FILL, .row = {.dst = dst, .size = size}, .value = value});
}

CUresult cuModuleLoadData(CUmodule *m, const void *text) {
	ENTER(SOUND_CONTEXT);
	*m = malloc(sizeof **m);
	**m = (struct CUmod_st){current(), strdup(text)};
	current()->resources++;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule m) {
	ENTER(CONTEXT);
	REQUIRE(m->text && m->context == current(), CUDA_ERROR_INVALID_HANDLE);
	free(m->text);
	m->text = NULL;
	current()->resources--;
	return current()->crash;
}

CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) {
	ENTER(SOUND_CONTEXT);
	char entry[64];
	snprintf(entry, sizeof entry, ".entry %s(", name);
	REQUIRE(m->text && strstr(m->text, entry), CUDA_ERROR_NOT_FOUND);
	*f = (CUfunction)m;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                        unsigned threads_z, unsigned shared, CUstream s, void **parameters, void **extra) {
	ENTER_STREAM(s);
	REQUIRE(((CUmodule)f)->text && ((CUmodule)f)->context == current(), CUDA_ERROR_INVALID_HANDLE);
	REQUIRE(blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 && shared == 0 && !extra, CUDA_ERROR_INVALID_VALUE);
	if (s->priority > HIGHEST_PRIORITY) violate(__func__, "the kernel would wait behind the program's", 0);
	CUdeviceptr table = *(CUdeviceptr *)parameters[0];
	size_t rows = *(unsigned *)parameters[1];
	REQUIRE(blocks > 0 && threads <= 1024 && threads % 32 == 0 && blocks * threads / 32 >= rows, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(table % 16 == 0 && resolve(current(), table, rows * sizeof(struct row)) == (char *)table, CUDA_ERROR_INVALID_VALUE);
	return enqueue(s, (struct work){.verb = KERNEL, .row = {.src = table, .size = rows * sizeof(struct row)}});
}
