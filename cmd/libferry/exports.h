/*
 * What the Go files include. Go has no const, so these names let it declare exactly what the headers do, and
 * the C compiler then refuses an export that differs from its prototype.
 */
#ifndef FERRY_EXPORTS_H
#define FERRY_EXPORTS_H

#include "cache.h"
#include "ferry.h"
#include "mooncake.h"
#include "nixl.h"

typedef const char const_char;
typedef const void const_void;
typedef const int64_t const_int64;
typedef const ferry_handle const_handle;
typedef const ferry_range const_range;
typedef const ferry_condition const_condition;
typedef const ferry_agent_options const_agent_options;
typedef const ferry_bucket_options const_bucket_options;
typedef const ferry_azure_options const_azure_options;
typedef const ferry_share_options const_share_options;
typedef const ferry_copy_options const_copy_options;
typedef const ferry_ring_options const_ring_options;
typedef const ferry_group_options const_group_options;
typedef const ferry_weights_options const_weights_options;
typedef const ferry_shard const_shard;
typedef const ferry_nixl_row const_nixl_row;
typedef const ferry_nixl_strided_row const_nixl_strided_row;
typedef const char *const const_text;

/* cache.go describes these. */
enum { CACHE_WORDS = 4096 };
#define CACHED_PENDING 0x4000000000000000u
#define CACHED_OK 0x8000000000000000u
#define CACHED_INVALID 0xc000000000000000u
__attribute__((visibility("hidden"))) extern uint64_t status_cache[CACHE_WORDS];

__attribute__((visibility("hidden"))) void set_error(const char *text, int64_t length);
__attribute__((visibility("hidden"))) char **environment(void);
__attribute__((visibility("hidden"))) uint64_t first_descriptor_limit(void);
__attribute__((visibility("hidden"))) void hold_forks(void);
__attribute__((visibility("hidden"))) void allow_forks(void);
__attribute__((visibility("hidden"))) void close_on_fork(int fd);

#endif
