/* The rings of ferry.h. */
#include "native.h"

/* Calls a function whose last parameter is where a ferry_kernel_handle goes, and gives that. */
#define ADD(name, ...) \
	({ \
		ferry_kernel_handle added_; \
		ferry_status result_ = CALL(name, __VA_ARGS__, &added_); \
		result_ ? raise_status(result_) : PyLong_FromUnsignedLong(added_); \
	})

FUNCTION(ring_new) {
	ferry_agent agent;
	ferry_ring_options o = {.size = sizeof o};
	return PARSE("hnnn", &agent, &o.device, &o.slots, &o.spin) ? MAKE(ferry_ring_new, agent, &o) : NULL;
}

FUNCTION(ring_add_region) {
	ferry_handle ring, region;
	return PARSE("hh", &ring, &region) ? ADD(ferry_ring_add_region, ring, region) : NULL;
}

FUNCTION(ring_add_request) {
	ferry_handle ring, request;
	bytes notify;
	if (!PARSE("hhy", &ring, &request, &notify)) return NULL;
	ferry_copy_options o = {.size = sizeof o, .notify = notify.data, .notify_length = notify.length};
	return ADD(ferry_ring_add_request, ring, request, &o);
}

FUNCTION(ring_remove) {
	ferry_ring ring;
	uint32_t handle;
	return PARSE("hi", &ring, &handle) ? none_or_raise(CALL(ferry_ring_remove, ring, handle)) : NULL;
}

FUNCTION(ring_new_signal) {
	ferry_handle ring, peer;
	const char *name;
	return PARSE("hsh", &ring, &name, &peer) ? ADD(ferry_ring_new_signal, ring, name, peer) : NULL;
}

FUNCTION(ring_open_signal) {
	ferry_handle ring, peer;
	const char *name;
	return PARSE("hhs", &ring, &peer, &name) ? MAKE(ferry_ring_open_signal, ring, peer, name) : NULL;
}

FUNCTION(ring_check) {
	ferry_ring ring;
	return PARSE("h", &ring) ? none_or_raise(CALL(ferry_ring_check, ring)) : NULL;
}

FUNCTION(ring_stop) {
	ferry_ring ring;
	return PARSE("h", &ring) ? none_or_raise(CALL(ferry_ring_stop, ring)) : NULL;
}

static PyMethodDef functions[] = {
	ENTRY(ring_new), ENTRY(ring_add_region), ENTRY(ring_add_request), ENTRY(ring_remove), ENTRY(ring_new_signal),
	ENTRY(ring_open_signal), ENTRY(ring_check), ENTRY(ring_stop), {0},
};

int init_rings(PyObject *module) { return PyModule_AddFunctions(module, functions); }
