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

static bool is_spinning(ferry_handle handle, int64_t time) {
	const struct poll *last = &latest[handle % REMEMBERED];
	return last->handle == handle && time - last->returned < SPINNING_WITHIN_NS;
}

ferry_status poll_transfer(ferry_handle handle, ferry_status (*ask)(ferry_handle, bool spinning)) {
	ferry_status status = cached_status(handle);
	if (status != FERRY_OK) {
		bool spinning = is_spinning(handle, now());
		if (spinning || status != FERRY_PENDING) status = ask(handle, spinning);
	}
	latest[handle % REMEMBERED] = status == FERRY_PENDING ? (struct poll){handle, now()} : (struct poll){0};
	return status;
}

bool inbox_is_known_empty(ferry_handle agent) {
	if (cached_status(agent) != FERRY_PENDING) return false;
	int64_t time = now();
	/* Otherwise each call of another thread's would wait a whole switch interval to get the GIL back. */
	if (is_spinning(agent, time)) PyEval_RestoreThread(PyEval_SaveThread());
	latest[agent % REMEMBERED] = (struct poll){agent, time};
	return true;
}
