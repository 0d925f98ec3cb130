/* This serves the Python packages alone, and may change with them. */
#ifndef FERRY_CACHE_H
#define FERRY_CACHE_H

#include "ferry.h"

enum { FERRY_NOT_CACHED = -1 };

/*
 * Returns what a poll would, if an earlier one has found that out and it still holds. It reads one word, and does not
 * enter Go. For an agent the poll is that of its notifications, and FERRY_PENDING says that there are none.
 * FERRY_INVALID is for a NIXL transfer that has not been posted. It leaves no text for ferry_error.
 */
int32_t ferry_cached_status(ferry_handle handle);

#endif
