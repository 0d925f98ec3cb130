// small FILE TURNS times two ranks of MPI as small/main.go times Ferry.
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { warmup = 300, calls = 1000 };

static int rank;
static atomic_int *counter;
static float src[2] = {1, 2}, dst[2];
static MPI_Request steps[2];

static void line(void) {
	while (atomic_load(counter) % 2 != rank) {}
	atomic_fetch_add(counter, 1);
}

static void pingpong(void) {
	for (int step = 0; step < 2; step++) {
		MPI_Start(&steps[step]);
		MPI_Wait(&steps[step], MPI_STATUS_IGNORE);
	}
}

static void allreduce(void) { MPI_Allreduce(src, dst, 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }

static double microseconds(void (*call)(void)) {
	for (int i = 0; i < warmup; i++) call();
	double start = MPI_Wtime();
	for (int i = 0; i < calls; i++) call();
	return (MPI_Wtime() - start) * 1e6 / calls;
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
	if (counter == MAP_FAILED) MPI_Abort(MPI_COMM_WORLD, 1);
	MPI_Send_init(src, sizeof src, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &steps[rank]);
	MPI_Recv_init(dst, sizeof dst, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &steps[1 - rank]);

	setvbuf(stdout, NULL, _IOFBF, 1 << 16); // a write would wake mpirun, which takes one of the cores
	for (int turn = atoi(argv[2]); turn > 0; turn--) {
		double round_trip = microseconds(line), one_way = microseconds(pingpong) / 2, sum = microseconds(allreduce);
		if (rank == 0) printf("{\"line\": %f, \"pingpong\": %f, \"allreduce\": %f}\n", round_trip, one_way, sum);
	}
	MPI_Request_free(&steps[0]);
	MPI_Request_free(&steps[1]);
	return MPI_Finalize();
}
