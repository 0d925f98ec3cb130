// interpret DIR NAME follows DIR/plan.RANK with MPI, and writes the results to DIR/NAME.RANK.
// step_test.go defines a plan. A failed MPI call ends the job by itself.
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { max_ranks = 64, max_actions = 1024, wildcard = -1 };

struct span { int at, length; };
struct parts { int counts[max_ranks], starts[max_ranks]; };
struct action { char verb[16]; int peer, target; struct span local; };

struct step {
	char call[16];
	MPI_Datatype type;
	MPI_Op op;
	int size; // of an element
	int root, color, key, action_count;
	bool in_place, even;
	long input;
	struct span src, dst;
	struct parts src_parts, dst_parts;
	struct action actions[max_actions];
};

static int rank, ranks;
static FILE *results;

static void require(bool condition, const char *what) {
	if (!condition) {
		fprintf(stderr, "rank %d cannot %s\n", rank, what);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }

static MPI_Datatype type_named(const char *name) {
	if (is(name, "int8")) return MPI_INT8_T;
	if (is(name, "int16")) return MPI_INT16_T;
	if (is(name, "int32")) return MPI_INT32_T;
	if (is(name, "int64")) return MPI_INT64_T;
	if (is(name, "uint8")) return MPI_UINT8_T;
	if (is(name, "uint16")) return MPI_UINT16_T;
	if (is(name, "uint32")) return MPI_UINT32_T;
	if (is(name, "uint64")) return MPI_UINT64_T;
	if (is(name, "float32")) return MPI_FLOAT;
	if (is(name, "float64")) return MPI_DOUBLE;
	return MPI_DATATYPE_NULL;
}

static MPI_Op op_named(const char *name) {
	if (is(name, "sum")) return MPI_SUM;
	if (is(name, "product")) return MPI_PROD;
	if (is(name, "min")) return MPI_MIN;
	if (is(name, "max")) return MPI_MAX;
	return MPI_OP_NULL;
}

static void read_count(FILE *plan, struct parts *p, int i) {
	require(fscanf(plan, "%d", &p->counts[i]) == 1, "read a count");
	p->starts[i] = i == 0 ? 0 : p->starts[i - 1] + p->counts[i - 1];
}

static bool read_step(FILE *plan, struct step *s) {
	char element[16], op[16], in_place[16], even[16];
	int fields = fscanf(plan, "%15s %15s %15s %d %15s %15s %ld %d %d %d %d %d %d %d", s->call, element, op, &s->root, in_place, even,
		&s->input, &s->src.at, &s->src.length, &s->dst.at, &s->dst.length, &s->color, &s->key, &s->action_count);
	if (fields == EOF) return false;
	require(fields == 14 && ranks <= max_ranks && s->action_count <= max_actions, "read a step");
	s->type = type_named(element);
	s->op = op_named(op);
	s->in_place = is(in_place, "true");
	s->even = is(even, "true");
	MPI_Type_size(s->type, &s->size);
	for (int i = 0; i < ranks; i++) {
		read_count(plan, &s->src_parts, i);
		read_count(plan, &s->dst_parts, i);
	}
	for (struct action *a = s->actions; a < s->actions + s->action_count; a++)
		require(fscanf(plan, "%15s %d %d %d %d", a->verb, &a->peer, &a->target, &a->local.at, &a->local.length) == 5, "read an action");
	return true;
}

static void record(const void *data, size_t size) { require(fwrite(data, 1, size, results) == size, "write a result"); }

static void exchange(const struct step *s, char *buffer) {
	MPI_Request requests[max_actions];
	for (int i = 0; i < s->action_count; i++) {
		const struct action *a = &s->actions[i];
		char *local = buffer + a->local.at * s->size;
		int peer = a->peer == wildcard ? MPI_ANY_SOURCE : a->peer, tag = a->target == wildcard ? MPI_ANY_TAG : a->target;
		requests[i] = MPI_REQUEST_NULL;
		if (is(a->verb, "send")) MPI_Isend(local, a->local.length, s->type, peer, tag, MPI_COMM_WORLD, &requests[i]);
		else if (is(a->verb, "receive")) MPI_Irecv(local, a->local.length, s->type, peer, tag, MPI_COMM_WORLD, &requests[i]);
		else MPI_Barrier(MPI_COMM_WORLD);
	}
	for (int i = 0; i < s->action_count; i++) {
		MPI_Status status;
		MPI_Wait(&requests[i], &status);
		if (!is(s->actions[i].verb, "receive")) continue;
		int count;
		MPI_Get_count(&status, s->type, &count);
		int64_t message[] = {status.MPI_SOURCE, status.MPI_TAG, count * s->size};
		record(message, sizeof message);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static void use_window(const struct step *s, char *buffer) {
	MPI_Win window;
	MPI_Win_create(buffer + s->src.at * s->size, s->src.length * s->size, s->size, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	for (const struct action *a = s->actions; a < s->actions + s->action_count; a++) {
		char *local = buffer + a->local.at * s->size;
		int n = a->local.length;
		if (is(a->verb, "put")) MPI_Put(local, n, s->type, a->peer, a->target, n, s->type, window);
		else if (is(a->verb, "get")) MPI_Get(local, n, s->type, a->peer, a->target, n, s->type, window);
		else if (is(a->verb, "accumulate")) MPI_Accumulate(local, n, s->type, a->peer, a->target, n, s->type, s->op, window);
		else MPI_Win_fence(0, window);
	}
	MPI_Win_free(&window);
}

static void call(const struct step *s, char *buffer) {
	MPI_Comm world = MPI_COMM_WORLD;
	MPI_Datatype type = s->type;
	const struct parts *from = &s->src_parts, *to = &s->dst_parts;
	void *src = buffer + s->src.at * s->size, *dst = buffer + s->dst.at * s->size;
	int part = from->counts[rank];
	if (s->in_place && is(s->call, "scatter")) dst = MPI_IN_PLACE;
	else if (s->in_place) src = MPI_IN_PLACE;

	if (is(s->call, "broadcast")) {
		MPI_Bcast(dst, s->dst.length, type, s->root, world);
	} else if (is(s->call, "reduce")) {
		MPI_Reduce(src, dst, s->src.length, type, s->op, s->root, world);
	} else if (is(s->call, "allreduce")) {
		MPI_Allreduce(src, dst, s->src.length, type, s->op, world);
	} else if (is(s->call, "gather")) {
		if (s->even) MPI_Gather(src, part, type, dst, part, type, s->root, world);
		else MPI_Gatherv(src, part, type, dst, to->counts, to->starts, type, s->root, world);
	} else if (is(s->call, "scatter")) {
		if (s->even) MPI_Scatter(src, part, type, dst, part, type, s->root, world);
		else MPI_Scatterv(src, from->counts, from->starts, type, dst, part, type, s->root, world);
	} else if (is(s->call, "allgather")) {
		if (s->even) MPI_Allgather(src, part, type, dst, part, type, world);
		else MPI_Allgatherv(src, part, type, dst, to->counts, to->starts, type, world);
	} else if (is(s->call, "reducescatter")) {
		if (s->even) MPI_Reduce_scatter_block(src, dst, part, type, s->op, world);
		else MPI_Reduce_scatter(src, dst, from->counts, type, s->op, world);
	} else if (is(s->call, "alltoall")) {
		if (s->even) MPI_Alltoall(src, part, type, dst, part, type, world);
		else MPI_Alltoallv(src, from->counts, from->starts, type, dst, to->counts, to->starts, type, world);
	} else if (is(s->call, "split")) {
		MPI_Comm subgroup;
		MPI_Comm_split(world, s->color, s->key, &subgroup);
		MPI_Allgather(src, part, type, dst, part, type, subgroup);
		MPI_Comm_free(&subgroup);
	} else if (is(s->call, "exchange")) {
		exchange(s, buffer);
	} else {
		require(is(s->call, "window"), "tell which call to make");
		use_window(s, buffer);
	}
}

static FILE *open_file(const char *dir, const char *name, bool of_rank, const char *mode) {
	char path[4096];
	if (of_rank) snprintf(path, sizeof path, "%s/%s.%d", dir, name, rank);
	else snprintf(path, sizeof path, "%s/%s", dir, name);
	FILE *file = fopen(path, mode);
	require(file != NULL, "open a file");
	return file;
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(argc == 3, "run without DIR and NAME");
	FILE *inputs = open_file(argv[1], "inputs", false, "r"), *plan = open_file(argv[1], "plan", true, "r");
	results = open_file(argv[1], argv[2], true, "w");

	static struct step s;
	char *buffer = NULL;
	size_t room = 0;
	while (read_step(plan, &s)) {
		int src_end = s.src.at + s.src.length, dst_end = s.dst.at + s.dst.length;
		size_t size = (size_t)(src_end > dst_end ? src_end : dst_end) * s.size;
		if (size >= room) buffer = realloc(buffer, room = size + 1);
		require(buffer != NULL && fseek(inputs, s.input, SEEK_SET) == 0 && fread(buffer, 1, size, inputs) == size, "read the inputs");
		call(&s, buffer);
		record(buffer + s.dst.at * s.size, (size_t)s.dst.length * s.size);
	}
	free(buffer);
	require(fclose(results) == 0, "write the results");
	return MPI_Finalize();
}
