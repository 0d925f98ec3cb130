/* Takes the place of libc's allocator, as jemalloc and tcmalloc do. It never reuses memory, and libc's free aborts on its blocks. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static char heap[1 << 28];
static size_t used;

void *memalign(size_t alignment, size_t size) {
	size_t taken = size + alignment + 32, end = __atomic_add_fetch(&used, taken, __ATOMIC_RELAXED);
	if (end > sizeof heap) return NULL;
	size_t *block = (size_t *)((uintptr_t)&heap[end - size] & -alignment & -16);
	block[-2] = size;
	return block;
}

int posix_memalign(void **block, size_t alignment, size_t size) { return (*block = memalign(alignment, size)) == NULL; }
void *malloc(size_t size) { return memalign(16, size); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void free(void *block) {}

void *realloc(void *old, size_t size) {
	size_t had = old ? ((size_t *)old)[-2] : 0;
	void *block = malloc(size);
	return block && had ? memcpy(block, old, had < size ? had : size) : block;
}
