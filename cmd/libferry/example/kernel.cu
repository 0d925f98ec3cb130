/*
 * One thread block of a kernel fills blocks of memory and puts each to a peer, with a signal. Another waits for the
 * signal and checks them. They would usually be in two processes. With --cpu, the same code runs on CPU threads.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferry_kernel.h"

enum { THREADS = 64, WORDS = 1024, BLOCK = WORDS * sizeof(uint32_t), POOL = THREADS * BLOCK };
constexpr int64_t timeout = 20 * FERRY_SECOND;

struct Side {
	ferry_kernel_ring *ring;
	ferry_kernel_handle local, remote, signal;
	uint32_t *pool;
};

struct Job {
	Side sender, receiver;
	ferry_status *statuses; /* one for each thread of either side */
};

__host__ __device__ static ferry_status send(const Side &s, int thread) {
	for (int i = thread * WORDS; i < (thread + 1) * WORDS; i++) s.pool[i] = i + 1;
	ferry_kernel_serial put = ferry_kernel_put(s.ring, s.remote, thread * BLOCK, s.local, thread * BLOCK, BLOCK, s.signal);
	return ferry_kernel_wait(s.ring, put, timeout);
}

__host__ __device__ static ferry_status receive(const Side &s, int thread) {
	ferry_status status = ferry_kernel_wait_signal(s.ring, s.signal, THREADS, timeout);
	for (int i = thread * WORDS; i < (thread + 1) * WORDS && status == FERRY_OK; i++) {
		if (s.pool[i] != i + 1u) status = FERRY_FAILED;
	}
	return status;
}

__host__ __device__ static void work(const Job &job, int index) {
	job.statuses[index] = index < THREADS ? send(job.sender, index) : receive(job.receiver, index - THREADS);
}

__global__ void exchange(Job job) { work(job, blockIdx.x * blockDim.x + threadIdx.x); }

static bool on_cpu;
static Job job;

static void check(ferry_status status) {
	if (status == FERRY_OK) return;
	fprintf(stderr, "%s\n", ferry_error());
	exit(1);
}

static void check_cuda(cudaError_t error) {
	if (error == cudaSuccess) return;
	fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
	exit(1);
}

/* What the host keeps of one side. */
struct End {
	ferry_agent agent;
	ferry_region pool;
	ferry_ring ring;
	ferry_peer peer;
};

static End open_end(const char *name, Side *side) {
	End end = {};
	int64_t address;
	check(ferry_agent_new(name, NULL, &end.agent));
	if (on_cpu) {
		check(ferry_alloc(end.agent, POOL, &end.pool));
		check(ferry_get_number(end.pool, FERRY_ADDRESS, &address));
		side->pool = (uint32_t *)address;
	} else {
		check_cuda(cudaMalloc(&side->pool, POOL));
		check(ferry_register_cuda(end.agent, (uint64_t)side->pool, POOL, FERRY_READ | FERRY_WRITE, &end.pool));
	}
	ferry_ring_options options = {};
	options.size = sizeof options;
	options.device = on_cpu ? FERRY_NO_DEVICE : 0;
	check(ferry_ring_new(end.agent, &options, &end.ring));
	check(ferry_get_number(end.ring, FERRY_ADDRESS, &address));
	side->ring = (ferry_kernel_ring *)address;
	check(ferry_ring_add_region(end.ring, end.pool, &side->local));
	return end;
}

static ferry_handle finish(ferry_task task) {
	ferry_handle made;
	check(ferry_finish(task, timeout, &made));
	return made;
}

static void run_on_cpu(void) {
	pthread_t threads[2 * THREADS];
	auto run = [](void *index) -> void * {
		work(job, (int)(intptr_t)index);
		return NULL;
	};
	for (intptr_t i = 0; i < 2 * THREADS; i++) {
		if (pthread_create(&threads[i], NULL, run, (void *)i) != 0) abort();
	}
	for (pthread_t thread : threads) pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
	on_cpu = count == 2 && strcmp(arguments[1], "--cpu") == 0;
	if (count > 1 && !on_cpu) {
		fprintf(stderr, "usage: %s [--cpu]\n", arguments[0]);
		return 2;
	}

	/* Everything is allocated and connected before the launch. */
	End sender = open_end("sender", &job.sender), receiver = open_end("receiver", &job.receiver);
	ferry_task task;
	char ticket[4096], name[128], path[16];
	check(ferry_get_text(receiver.agent, FERRY_TICKET, ticket, sizeof ticket, NULL));
	check(ferry_connect(sender.agent, ticket, &task));
	sender.peer = finish(task);
	ferry_message joined;
	check(ferry_receive(receiver.agent, FERRY_EVENT_INBOX, timeout, &joined, &receiver.peer));

	ferry_list all;
	ferry_share share;
	check(ferry_list_blocks(receiver.pool, POOL, &all));
	check(ferry_share_new(receiver.agent, all, FERRY_WRITE, NULL, &share));
	check(ferry_get_text(share, FERRY_NAME, name, sizeof name, NULL));
	check(ferry_ring_new_signal(receiver.ring, "filled", receiver.peer, &job.receiver.signal));

	check(ferry_open_share(sender.peer, name, &task));
	ferry_region remote = finish(task);
	check(ferry_ring_add_region(sender.ring, remote, &job.sender.remote));
	check(ferry_ring_open_signal(sender.ring, sender.peer, "filled", &task));
	ferry_handle opened = finish(task);
	int64_t signal;
	check(ferry_get_number(opened, FERRY_KERNEL_HANDLE, &signal));
	job.sender.signal = (ferry_kernel_handle)signal;

	ferry_status statuses[2 * THREADS];
	if (on_cpu) {
		job.statuses = statuses;
		run_on_cpu();
	} else {
		check_cuda(cudaMalloc(&job.statuses, sizeof statuses));
		exchange<<<2, THREADS>>>(job);
		check_cuda(cudaGetLastError());
		check_cuda(cudaDeviceSynchronize());
		check_cuda(cudaMemcpy(statuses, job.statuses, sizeof statuses, cudaMemcpyDeviceToHost));
	}
	check(ferry_ring_check(sender.ring));
	check(ferry_ring_check(receiver.ring));
	for (int i = 0; i < 2 * THREADS; i++) {
		if (statuses[i] != FERRY_OK) {
			fprintf(stderr, "thread %d of the %s has status %d\n", i % THREADS, i < THREADS ? "sender" : "receiver", statuses[i]);
			return 1;
		}
	}
	check(ferry_get_text(sender.peer, FERRY_PATH, path, sizeof path, NULL));
	printf("%d %s threads put %d bytes by %s\n", THREADS, on_cpu ? "CPU" : "GPU", POOL, path);

	const ferry_handle handles[] = {sender.ring, receiver.ring, opened, remote, share, all, joined, sender.peer, receiver.peer,
		sender.pool, receiver.pool, sender.agent, receiver.agent};
	for (ferry_handle handle : handles) check(ferry_close(handle));
	return 0;
}
