/* The functions and constants of ferry.h. */
#include "native.h"

/* ---- Handles ---- */

FUNCTION(close) {
	ferry_handle handle;
	if (!PARSE("h", &handle)) return NULL;
	return PyLong_FromLong(usable ? CALL(ferry_close, handle) : FERRY_OK);
}

FUNCTION(begin_close) {
	ferry_handle handle;
	return PARSE("h", &handle) ? MAKE(ferry_begin_close, handle) : NULL;
}

FUNCTION(get_number) {
	ferry_handle handle;
	int32_t which;
	int64_t number;
	if (!PARSE("hi", &handle, &which)) return NULL;
	ferry_status status = CALL(ferry_get_number, handle, which, &number);
	return status ? raise_status(status) : PyLong_FromLongLong(number);
}

FUNCTION(get_bytes) {
	ferry_handle handle;
	int32_t which;
	if (!PARSE("hi", &handle, &which)) return NULL;
	for (int64_t capacity = 256, length;; capacity = length + 1) {
		char *buffer = PyMem_Malloc(capacity);
		if (!buffer) return PyErr_NoMemory();
		ferry_status status = CALL(ferry_get_text, handle, which, buffer, capacity, &length);
		bool fits = !status && length < capacity;
		PyObject *result = fits ? PyBytes_FromStringAndSize(buffer, length) : NULL;
		PyMem_Free(buffer);
		if (status) return raise_status(status);
		if (fits) return result;
	}
}

/* ---- Waiting ---- */

static ferry_status poll_in_go(ferry_handle handle, bool Py_UNUSED(spinning)) { return CALL(ferry_wait, handle, 0); }

FUNCTION(wait) {
	ferry_handle handle;
	int64_t timeout;
	if (!PARSE("hn", &handle, &timeout)) return NULL;
	ferry_status status = timeout ? CALL(ferry_wait, handle, timeout) : poll_transfer(handle, poll_in_go);
	return status == UNUSABLE ? raise_status(status) : PyLong_FromLong(status);
}

FUNCTION(cancel) {
	ferry_handle handle;
	return PARSE("h", &handle) ? none_or_raise(CALL(ferry_cancel, handle)) : NULL;
}

FUNCTION(finish) {
	ferry_task task;
	return PARSE("h", &task) ? MAKE(ferry_finish, task, 0) : NULL;
}

FUNCTION(queue_new) {
	ferry_queue queue;
	int32_t descriptor;
	if (!PARSE("")) return NULL;
	ferry_status status = CALL(ferry_queue_new, &queue, &descriptor);
	return status ? raise_status(status) : Py_BuildValue("ki", queue, descriptor);
}

FUNCTION(queue_watch) {
	ferry_handle queue, handle;
	return PARSE("hh", &queue, &handle) ? none_or_raise(CALL(ferry_queue_watch, queue, handle)) : NULL;
}

FUNCTION(queue_take) {
	enum { CAPACITY = 256 };
	ferry_handle queue, handles[CAPACITY];
	int64_t count;
	if (!PARSE("h", &queue)) return NULL;
	ferry_status status = CALL(ferry_queue_take, queue, handles, CAPACITY, &count);
	return status ? raise_status(status) : list_of_handles(handles, count);
}

/* ---- Agents ---- */

FUNCTION(begin_agent_new) {
	const char *name;
	PyObject *sequence;
	strings settings;
	ferry_agent_options options = {.size = sizeof options};
	if (!PARSE("sOn", &name, &sequence, &options.peer_timeout) || !get_strings(sequence, &settings)) return NULL;
	options.settings = settings.items;
	options.setting_count = settings.count;
	PyObject *task = MAKE(ferry_begin_agent_new, name, &options);
	release_strings(&settings);
	return task;
}

FUNCTION(log_to) {
	int32_t descriptor;
	const char *level;
	return PARSE("is", &descriptor, &level) ? none_or_raise(CALL(ferry_log_to, descriptor, level)) : NULL;
}

/* ---- Regions ---- */

FUNCTION(register_host) {
	uint64_t agent, address;
	int64_t size;
	uint32_t access;
	return PARSE("hhni", &agent, &address, &size, &access) ? MAKE(ferry_register, agent, (void *)address, size, access) : NULL;
}

FUNCTION(register_cuda) {
	uint64_t agent, address;
	int64_t size;
	uint32_t access;
	return PARSE("hhni", &agent, &address, &size, &access) ? MAKE(ferry_register_cuda, agent, address, size, access) : NULL;
}

FUNCTION(region_require) {
	ferry_region region;
	bytes packed;
	if (!PARSE("hy", &region, &packed)) return NULL;
	return none_or_raise(CALL(ferry_region_require, region, (const void *)packed.data, packed.length / sizeof(ferry_condition)));
}

FUNCTION(region_expose) {
	ferry_region region;
	return PARSE("h", &region) ? none_or_raise(CALL(ferry_region_expose, region)) : NULL;
}

FUNCTION(begin_open_file) {
	ferry_agent agent;
	const char *path;
	int64_t size;
	uint32_t flags;
	return PARSE("hsni", &agent, &path, &size, &flags) ? MAKE(ferry_begin_open_file, agent, path, size, flags) : NULL;
}

FUNCTION(begin_open_gusli) {
	ferry_agent agent;
	const char *address, *id, *cookie;
	uint32_t access;
	return PARSE("hsssi", &agent, &address, &id, &cookie, &access)
		       ? MAKE(ferry_begin_open_gusli, agent, address, id, cookie, access)
		       : NULL;
}

FUNCTION(begin_sync) {
	ferry_region file;
	return PARSE("h", &file) ? MAKE(ferry_begin_sync, file) : NULL;
}

FUNCTION(bucket_new) {
	const char *name;
	ferry_bucket_options o = {.size = sizeof o};
	if (!PARSE("ssnnpp", &name, &o.endpoint, &o.part_size, &o.concurrency, &o.virtual_hosts, &o.checksums)) return NULL;
	return MAKE(ferry_bucket_new, name, &o);
}

FUNCTION(azure_container_new) {
	const char *name;
	ferry_azure_options o = {.size = sizeof o};
	if (!PARSE("ssssnnn", &name, &o.connection_string, &o.account_url, &o.ca_bundle, &o.part_size, &o.concurrency, &o.no_checksums)) return NULL;
	return MAKE(ferry_azure_container_new, name, &o);
}

FUNCTION(open_object) {
	ferry_handle agent, bucket;
	const char *key;
	int64_t size;
	return PARSE("hhsn", &agent, &bucket, &key, &size) ? MAKE(ferry_open_object, agent, bucket, key, size) : NULL;
}

/* ---- Lists ---- */

FUNCTION(list_strided) {
	ferry_region region;
	int64_t offset, size, stride, count;
	if (!PARSE("hnnnn", &region, &offset, &size, &stride, &count)) return NULL;
	return MAKE(ferry_list_strided, region, offset, size, stride, count);
}

FUNCTION(list_blocks) {
	ferry_region region;
	int64_t size;
	return PARSE("hn", &region, &size) ? MAKE(ferry_list_blocks, region, size) : NULL;
}

FUNCTION(list_ranges) {
	ferry_region region;
	PyObject *array;
	Py_buffer ranges;
	if (!PARSE("hO", &region, &array) || PyObject_GetBuffer(array, &ranges, PyBUF_SIMPLE) != 0) return NULL;
	PyObject *list = MAKE(ferry_list_ranges, region, ranges.buf, ranges.len / sizeof(ferry_range));
	PyBuffer_Release(&ranges);
	return list;
}

FUNCTION(list_pick) {
	ferry_list from;
	PyObject *array;
	Py_buffer indices;
	if (!PARSE("hO", &from, &array) || PyObject_GetBuffer(array, &indices, PyBUF_SIMPLE) != 0) return NULL;
	PyObject *list = MAKE(ferry_list_pick, from, indices.buf, indices.len / sizeof(int64_t));
	PyBuffer_Release(&indices);
	return list;
}

FUNCTION(list_slice) {
	ferry_list from;
	int64_t start, end;
	return PARSE("hnn", &from, &start, &end) ? MAKE(ferry_list_slice, from, start, end) : NULL;
}

FUNCTION(list_concat) {
	bytes packed;
	if (!PARSE("y", &packed)) return NULL;
	return MAKE(ferry_list_concat, (const void *)packed.data, packed.length / sizeof(ferry_list));
}

/* ---- Shares ---- */

FUNCTION(share_new) {
	ferry_handle agent, list;
	uint32_t access;
	ferry_share_options options = {.size = sizeof options};
	if (!PARSE("hhisnn", &agent, &list, &access, &options.name, &options.ttl, &options.mappable)) return NULL;
	return MAKE(ferry_share_new, agent, list, access, &options);
}

FUNCTION(wait_unmapped) {
	uint64_t pointer;
	int64_t size, timeout;
	if (!PARSE("hnn", &pointer, &size, &timeout)) return NULL;
	return done_or_raise(usable ? CALL(ferry_wait_unmapped, pointer, size, timeout) : FERRY_OK);
}

FUNCTION(share_renew) {
	ferry_share share;
	int64_t ttl;
	return PARSE("hn", &share, &ttl) ? none_or_raise(CALL(ferry_share_renew, share, ttl)) : NULL;
}

/* ---- Peers ---- */

FUNCTION(connect) {
	ferry_agent agent;
	const char *target;
	return PARSE("hs", &agent, &target) ? MAKE(ferry_connect, agent, target) : NULL;
}

FUNCTION(peers) {
	ferry_agent agent;
	if (!PARSE("h", &agent)) return NULL;
	for (int64_t capacity = 16, count;; capacity = count) {
		ferry_peer *peers = PyMem_Calloc(capacity, sizeof *peers);
		if (!peers) return PyErr_NoMemory();
		ferry_status status = CALL(ferry_peers, agent, peers, capacity, &count);
		bool fits = !status && count <= capacity;
		PyObject *result = fits ? list_of_handles(peers, count) : NULL;
		PyMem_Free(peers);
		if (status) return raise_status(status);
		if (fits) return result;
	}
}

FUNCTION(open_share) {
	ferry_peer peer;
	const char *name;
	return PARSE("hs", &peer, &name) ? MAKE(ferry_open_share, peer, name) : NULL;
}

FUNCTION(await_share) {
	ferry_peer peer;
	const char *name;
	return PARSE("hs", &peer, &name) ? MAKE(ferry_await_share, peer, name) : NULL;
}

FUNCTION(notify) {
	ferry_peer peer;
	bytes message;
	return PARSE("hy", &peer, &message) ? MAKE(ferry_notify, peer, message.data, message.length) : NULL;
}

FUNCTION(disconnect) {
	ferry_peer peer;
	return PARSE("h", &peer) ? none_or_raise(CALL(ferry_disconnect, peer)) : NULL;
}

FUNCTION(receive) {
	ferry_handle agent, message, peer;
	int32_t inbox;
	if (!PARSE("hi", &agent, &inbox)) return NULL;
	if (inbox == FERRY_NOTIFICATION_INBOX && inbox_is_known_empty(agent)) Py_RETURN_NONE;
	ferry_status status = CALL(ferry_receive, agent, inbox, 0, &message, &peer);
	if (status == FERRY_PENDING) Py_RETURN_NONE;
	return status ? raise_status(status) : Py_BuildValue("kk", message, peer);
}

FUNCTION(expect) {
	ferry_agent agent;
	int32_t inbox;
	return PARSE("hi", &agent, &inbox) ? MAKE(ferry_expect, agent, inbox) : NULL;
}

/* ---- Copies ---- */

FUNCTION(prepare) {
	ferry_handle agent, dst, src;
	return PARSE("hhh", &agent, &dst, &src) ? MAKE(ferry_prepare, agent, dst, src) : NULL;
}

FUNCTION(start) {
	ferry_request request;
	bytes notify;
	int64_t after;
	ferry_copy_options options = {.size = sizeof options};
	if (!PARSE("hynnh", &request, &notify, &options.after_kind, &after, &options.after_region)) return NULL;
	options.notify = notify.data;
	options.notify_length = notify.length;
	options.after = after;
	return none_or_raise(CALL(ferry_start, request, &options));
}

static PyMethodDef functions[] = {
	ENTRY(close), ENTRY(begin_close), ENTRY(get_number), ENTRY(get_bytes), ENTRY(wait), ENTRY(cancel), ENTRY(finish),
	ENTRY(queue_new), ENTRY(queue_watch), ENTRY(queue_take), ENTRY(begin_agent_new), ENTRY(log_to), ENTRY(register_host),
	ENTRY(register_cuda), ENTRY(region_require), ENTRY(region_expose),
	ENTRY(begin_open_file), ENTRY(begin_open_gusli), ENTRY(begin_sync), ENTRY(bucket_new), ENTRY(azure_container_new),
	ENTRY(open_object), ENTRY(list_strided), ENTRY(list_blocks), ENTRY(list_ranges), ENTRY(list_pick), ENTRY(list_slice),
	ENTRY(list_concat), ENTRY(share_new), ENTRY(share_renew), ENTRY(connect), ENTRY(peers), ENTRY(open_share),
	ENTRY(await_share), ENTRY(notify), ENTRY(disconnect), ENTRY(receive), ENTRY(expect), ENTRY(prepare), ENTRY(start),
	ENTRY(wait_unmapped), {0},
};

#define CONSTANT(name) {#name, FERRY_##name}

static const struct {
	const char *name;
	int value;
} constants[] = {
	CONSTANT(OK), CONSTANT(PENDING), CONSTANT(BAD_HANDLE),
	CONSTANT(SIZE), CONSTANT(PIECES), CONSTANT(IDENTITY), CONSTANT(MOVED), CONSTANT(ELAPSED), CONSTANT(KIND),
	CONSTANT(MISSED), CONSTANT(CAUSE), CONSTANT(ENCRYPTED),
	CONSTANT(NAME), CONSTANT(LISTENING), CONSTANT(TICKET), CONSTANT(PATH), CONSTANT(FALLBACK), CONSTANT(DATA), CONSTANT(REASON),
	CONSTANT(READ), CONSTANT(WRITE), CONSTANT(CREATE), CONSTANT(DIRECT), CONSTANT(GDS),
	CONSTANT(NOTIFICATION_INBOX), CONSTANT(EVENT_INBOX), CONSTANT(BOTH_INBOXES), CONSTANT(NOTIFICATION),
	CONSTANT(AFTER_STREAM), CONSTANT(AFTER_EVENT), CONSTANT(ADDRESS), CONSTANT(KERNEL_HANDLE), CONSTANT(NO_DEVICE),
	CONSTANT(RANK), CONSTANT(RANKS), CONSTANT(TAG), CONSTANT(SUM), CONSTANT(PRODUCT), CONSTANT(MIN), CONSTANT(MAX),
	CONSTANT(INT8), CONSTANT(INT16), CONSTANT(INT32), CONSTANT(INT64), CONSTANT(UINT8), CONSTANT(UINT16),
	CONSTANT(UINT32), CONSTANT(UINT64), CONSTANT(FLOAT16), CONSTANT(BFLOAT16), CONSTANT(FLOAT32), CONSTANT(FLOAT64),
	CONSTANT(STEP), CONSTANT(FROM_PUBLISHER), CONSTANT(ENTRIES), CONSTANT(DTYPE), CONSTANT(NEWER),
	CONSTANT(NIXL_WRITE), CONSTANT(NIXL_TO_SELF), CONSTANT(NIXL_STORAGE),
};

int init_ferry(PyObject *module) {
	for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
		if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) != 0) return -1;
	}
	return PyModule_AddFunctions(module, functions);
}
