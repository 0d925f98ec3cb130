#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "exports.h"

/*
 * Go runs an exported function on its caller's thread, and so also the C that this calls. The error is on the heap
 * because Go puts the library's thread-local variables in the static block, where dlopen has very little room.
 */
enum { CAPACITY = 8192 }; /* for the longest path that Linux takes, and a sentence about it */
struct failure {
	char text[CAPACITY], path[CAPACITY];
	int32_t number;
};
static pthread_key_t key;
static int has_key;

__attribute__((constructor)) static void make_key(void) { has_key = pthread_key_create(&key, free) == 0; }

static struct failure *latest(void) { return has_key ? pthread_getspecific(key) : NULL; }

const char *ferry_error(void) { return latest() ? latest()->text : ""; }

const char *ferry_error_path(void) { return latest() ? latest()->path : ""; }

int32_t ferry_errno(void) { return latest() ? latest()->number : 0; }

static void fill(char buffer[CAPACITY], const char *text, int64_t length) {
	if (length >= CAPACITY) length = CAPACITY - 1;
	if (length > 0) memcpy(buffer, text, length);
	buffer[length] = 0;
}

void set_error(const char *text, int64_t length) {
	struct failure *failure = latest();
	if (!failure) {
		if (!has_key || !(failure = malloc(sizeof *failure))) return;
		if (pthread_setspecific(key, failure) != 0) {
			free(failure);
			return;
		}
	}
	fill(failure->text, text, length);
	failure->path[0] = 0;
	failure->number = 0;
}

/* Adds to what set_error has just left. */
__attribute__((visibility("hidden"))) void set_cause(int32_t number, const char *path, int64_t length) {
	struct failure *failure = latest();
	if (!failure) return;
	fill(failure->path, path, length);
	failure->number = number;
}

extern char **environ;

char **environment(void) { return environ; }
