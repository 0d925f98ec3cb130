// latency pingpong|allreduce SIZE [CALLS] times two ranks of MPI as package groupbench times Ferry, and
// prints a line of JSON. The warm-up, the number of calls and the layout of the buffers follow that package.
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const double row_seconds = 0.2, trial_seconds = 0.02;
enum { least_calls = 3, least_warmup = 2, most_warmup = 500, warmup_bytes = 64 << 20 };

static int rank, count;
static bool pingpong;
static float *src, *dst;
static MPI_Request steps[2];

static long larger(long a, long b) { return a > b ? a : b; }

static void reset(void) {
	for (int i = 0; i < count; i++) dst[i] = -1;
	for (int i = 0; i < count; i++) src[i] = i % 23 + rank;
}

static bool result_is_right(void) {
	for (int i = 0; i < count; i++)
		if (dst[i] != (pingpong ? i % 23 + 1 - rank : 2 * (i % 23) + 1)) return false;
	return true;
}

// run returns the seconds that this rank spends in so many calls.
static double run(long calls) {
	MPI_Barrier(MPI_COMM_WORLD);
	double start = MPI_Wtime();
	for (long i = 0; i < calls; i++) {
		if (!pingpong) {
			MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
			continue;
		}
		for (int step = 0; step < 2; step++) {
			MPI_Start(&steps[step]);
			MPI_Wait(&steps[step], MPI_STATUS_IGNORE);
		}
	}
	return MPI_Wtime() - start;
}

static long calls_to_fill_row(void) {
	for (long calls = 1;; calls *= 4) {
		double start = MPI_Wtime();
		run(calls);
		double took = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		if (took >= trial_seconds) return larger(least_calls, calls * row_seconds / took);
	}
}

static void require(bool condition, const char *complaint) {
	if (!condition) {
		fprintf(stderr, "rank %d: %s\n", rank, complaint);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	require(argc >= 3, "usage: latency pingpong|allreduce SIZE [CALLS]");
	pingpong = strcmp(argv[1], "pingpong") == 0;
	long size = atol(argv[2]);
	count = size / sizeof(float);

	// Like Go's heap, this gets huge pages only where the system gives them unasked.
	src = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(src != MAP_FAILED, "no memory");
	dst = src + count;
	// Rank 0 sends and then receives, and rank 1 does the opposite.
	MPI_Send_init(src, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &steps[rank]);
	MPI_Recv_init(dst, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &steps[1 - rank]);

	reset();
	long warmup = larger(least_warmup, warmup_bytes / size);
	run(warmup < most_warmup ? warmup : most_warmup);
	long calls = argc > 3 ? atol(argv[3]) : calls_to_fill_row();
	reset();
	double own = run(calls), spent[2];
	MPI_Allgather(&own, 1, MPI_DOUBLE, spent, 1, MPI_DOUBLE, MPI_COMM_WORLD);
	require(result_is_right(), "wrong result");

	// Half of rank 0's round trip, or the mean of the ranks.
	double seconds = (pingpong ? spent[0] : spent[0] + spent[1]) / 2 / calls;
	if (rank == 0) printf("{\"size\": %ld, \"iterations\": %ld, \"latency_us\": %.6f}\n", size, calls, seconds * 1e6);
	MPI_Request_free(&steps[0]);
	MPI_Request_free(&steps[1]);
	return MPI_Finalize();
}
