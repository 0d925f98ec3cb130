/* The groups of ferry.h. Memory comes as an address, and the caller keeps it until the task has ended. */
#include "native.h"

FUNCTION(group_join) {
	PyObject *sequence;
	strings settings;
	ferry_group_options o = {.size = sizeof o};
	if (!PARSE("nnsOnn", &o.rank, &o.ranks, &o.root, &sequence, &o.timeout, &o.peer_timeout)) return NULL;
	if (!get_strings(sequence, &settings)) return NULL;
	o.settings = settings.items;
	o.setting_count = settings.count;
	PyObject *task = MAKE(ferry_group_join, &o);
	release_strings(&settings);
	return task;
}

FUNCTION(group_barrier) {
	ferry_group group;
	return PARSE("h", &group) ? MAKE(ferry_group_barrier, group) : NULL;
}

FUNCTION(group_broadcast) {
	uint64_t group, data;
	int64_t count;
	int32_t type, root;
	if (!PARSE("hhnii", &group, &data, &count, &type, &root)) return NULL;
	return MAKE(ferry_group_broadcast, group, (void *)data, count, type, root);
}

FUNCTION(group_allgather) {
	uint64_t group, dst, src;
	int64_t capacity, count;
	int32_t type;
	bytes counts;
	if (!PARSE("hhnhniy", &group, &dst, &capacity, &src, &count, &type, &counts)) return NULL;
	return MAKE(ferry_group_allgather, group, (void *)dst, capacity, (void *)src, count, type, (const void *)counts.data);
}

FUNCTION(group_allreduce) {
	uint64_t group, dst, src;
	int64_t count;
	int32_t type, op;
	if (!PARSE("hhhnii", &group, &dst, &src, &count, &type, &op)) return NULL;
	return MAKE(ferry_group_allreduce, group, (void *)dst, (void *)src, count, type, op);
}

FUNCTION(group_send) {
	uint64_t group, data;
	int32_t to, tag;
	int64_t size;
	return PARSE("hiihn", &group, &to, &tag, &data, &size) ? MAKE(ferry_group_send, group, to, tag, (void *)data, size) : NULL;
}

FUNCTION(group_receive) {
	uint64_t group, data;
	int32_t from, tag;
	int64_t size;
	return PARSE("hiihn", &group, &from, &tag, &data, &size) ? MAKE(ferry_group_receive, group, from, tag, (void *)data, size) : NULL;
}

FUNCTION(group_send_list) {
	ferry_handle group, list;
	int32_t to, tag;
	return PARSE("hiih", &group, &to, &tag, &list) ? MAKE(ferry_group_send_list, group, to, tag, list) : NULL;
}

FUNCTION(group_receive_list) {
	ferry_handle group, list;
	int32_t from, tag;
	return PARSE("hiih", &group, &from, &tag, &list) ? MAKE(ferry_group_receive_list, group, from, tag, list) : NULL;
}

FUNCTION(group_probe) {
	ferry_group group;
	int32_t from, tag;
	return PARSE("hii", &group, &from, &tag) ? MAKE(ferry_group_probe, group, from, tag) : NULL;
}

static PyMethodDef functions[] = {
	ENTRY(group_join), ENTRY(group_barrier), ENTRY(group_broadcast), ENTRY(group_allgather), ENTRY(group_allreduce),
	ENTRY(group_send), ENTRY(group_receive), ENTRY(group_send_list), ENTRY(group_receive_list), ENTRY(group_probe), {0},
};

int init_groups(PyObject *module) { return PyModule_AddFunctions(module, functions); }
