/* What the library must do around the process's own loading and forking. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "exports.h"

/* ---- The limit on descriptors ---- */

static struct rlimit first_limit;

/* The priority puts this before the constructor that starts Go, which raises the limit. */
__attribute__((constructor(101))) static void save_limit(void) { getrlimit(RLIMIT_NOFILE, &first_limit); }

uint64_t first_descriptor_limit(void) { return first_limit.rlim_cur; }

/* ---- Forks ---- */

/*
 * A socket's mark is the signal that it would send for O_ASYNC, which Ferry never sets. The kernel keeps that with the
 * socket and not with its number, so a number that the program has reused has no mark.
 */
#ifdef F_SETSIG
static void set_mark(int fd) { fcntl(fd, F_SETSIG, SIGSTKFLT); }
static int has_mark(int fd) { return fcntl(fd, F_GETSIG) == SIGSTKFLT; }
#else
static void set_mark(int fd) {}
static int has_mark(int fd) { return 0; }
#endif

/* Each side increments its counter before it reads the other's. This is not a mutex, since a goroutine may change threads. */
static atomic_int holds, forks;
static atomic_int highest_marked = -1;

static void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL); }

void hold_forks(void) {
	for (holds++; forks; holds++) {
		holds--;
		while (forks) pause_briefly();
	}
}

void allow_forks(void) { holds--; }

void close_on_fork(int fd) {
	set_mark(fd);
	int highest = highest_marked;
	while (fd > highest && !atomic_compare_exchange_weak(&highest_marked, &highest, fd)) {}
}

static void before_fork(void) {
	for (forks++; holds;) pause_briefly();
}

static void in_parent(void) { forks--; }

static void in_child(void) {
	int number = errno;
	for (int fd = 0; fd <= highest_marked; fd++) {
		if (has_mark(fd)) close(fd);
	}
	holds = forks = 0;
	highest_marked = -1;
	errno = number;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
