/*
 * A program that polls between other work needs only the cached status. One that does nothing but poll has a core to
 * give: in Go it moves the transfer's bytes, or sleeps. The time between two polls tells which it is.
 */
#include "native.h"

#include <time.h>

enum { SPINNING_WITHIN_NS = 250000, REMEMBERED = 256 };

/* The latest polls that have found nothing, direct-mapped by handle. */
static struct poll {
	ferry_handle handle;
	int64_t returned;
} latest[REMEMBERED];

static int64_t now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * FERRY_SECOND + time.tv_nsec;
}

ferry_status poll_transfer(ferry_handle handle, ferry_status (*ask)(ferry_handle, bool spinning)) {
	struct poll *last = &latest[handle % REMEMBERED];
	ferry_status status = cached_status(handle);
	if (status != FERRY_OK) {
		bool spinning = last->handle == handle && now() - last->returned < SPINNING_WITHIN_NS;
		if (spinning || status != FERRY_PENDING) status = ask(handle, spinning);
	}
	*last = status == FERRY_PENDING ? (struct poll){handle, now()} : (struct poll){0};
	return status;
}
