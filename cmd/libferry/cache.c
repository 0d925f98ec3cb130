#include "exports.h"

uint64_t status_cache[CACHE_WORDS];

int32_t ferry_cached_status(ferry_handle handle) {
	uint64_t word = __atomic_load_n(&status_cache[handle % CACHE_WORDS], __ATOMIC_ACQUIRE);
	if (word == (handle | CACHED_PENDING)) return FERRY_PENDING;
	if (word == (handle | CACHED_OK)) return FERRY_OK;
	if (word == (handle | CACHED_INVALID)) return FERRY_INVALID;
	return FERRY_NOT_CACHED;
}
