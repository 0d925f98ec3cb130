/*
 * The module ferry._native calls libferry for ferry and the drop-ins. It is built for Python's stable ABI, so one
 * binary serves every version from 3.10 on. _native.pyi describes its functions.
 *
 * It does not link to libferry, which starts Go's threads as it is loaded: a program may import it and then fork.
 * Its variables are all guarded by the GIL. Go never needs the GIL.
 *
 * To add a function, name it in LIBFERRY, wrap it in ferry.c, nixl.c or transfers.c, and give its types in _native.pyi.
 */
#ifndef FERRY_NATIVE_H
#define FERRY_NATIVE_H

#include <pyconfig.h>

#define PY_SSIZE_T_CLEAN
#ifndef Py_GIL_DISABLED /* such a build has no stable ABI, and turns the GIL on when it imports this */
#define Py_LIMITED_API 0x030A0000
#endif
#include <Python.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "ferry.h"
#include "mooncake.h"
#include "nixl.h"

#ifdef Py_LIMITED_API
/* The buffer protocol joined the stable ABI in 3.11, exactly as 3.10 has it. */
typedef struct {
	void *buf;
	PyObject *obj;
	Py_ssize_t len, itemsize;
	int readonly, ndim;
	char *format;
	Py_ssize_t *shape, *strides, *suboffsets;
	void *internal;
} Py_buffer;
PyAPI_FUNC(int) PyObject_GetBuffer(PyObject *, Py_buffer *, int flags);
PyAPI_FUNC(int) PyBuffer_FillInfo(Py_buffer *, PyObject *, void *, Py_ssize_t, int readonly, int flags);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer *);
enum { PyBUF_SIMPLE = 0, PyBUF_WRITABLE = 1, PyBUF_FORMAT = 4, PyBUF_ND = 8 };
#endif

/*
 * The headers of 3.12 and later define these to return no new reference, even for the stable ABI of 3.10. There None
 * is not immortal, so Python would free it.
 */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)

#ifndef Py_bf_getbuffer
#define Py_bf_getbuffer 1
#endif

/* ---- library.c ---- */

#define LIBFERRY(X) \
	X(ferry_mooncake_new) X(ferry_mooncake_port) X(ferry_mooncake_register) X(ferry_mooncake_unregister) \
	X(ferry_mooncake_probe) X(ferry_mooncake_submit) X(ferry_mooncake_await_start) X(ferry_mooncake_notification) \
	X(ferry_mooncake_move) \
	X(ferry_error) X(ferry_errno) X(ferry_error_path) X(ferry_cached_status) X(ferry_close) X(ferry_begin_close) \
	X(ferry_get_number) X(ferry_get_text) X(ferry_wait) X(ferry_cancel) X(ferry_finish) X(ferry_queue_new) \
	X(ferry_queue_watch) X(ferry_queue_take) X(ferry_begin_agent_new) X(ferry_log_to) X(ferry_register) \
	X(ferry_register_cuda) X(ferry_region_require) X(ferry_region_expose) \
	X(ferry_begin_open_file) X(ferry_begin_open_gusli) X(ferry_begin_sync) \
	X(ferry_bucket_new) X(ferry_azure_container_new) \
	X(ferry_open_object) X(ferry_list_strided) X(ferry_list_blocks) X(ferry_list_ranges) X(ferry_list_pick) \
	X(ferry_list_slice) X(ferry_list_concat) X(ferry_share_new) X(ferry_share_renew) X(ferry_connect) X(ferry_peers) \
	X(ferry_open_share) X(ferry_await_share) X(ferry_notify) X(ferry_disconnect) X(ferry_receive) X(ferry_expect) \
	X(ferry_group_join) X(ferry_group_barrier) X(ferry_group_broadcast) X(ferry_group_allgather) X(ferry_group_allreduce) \
	X(ferry_group_send) X(ferry_group_receive) X(ferry_group_send_list) X(ferry_group_receive_list) X(ferry_group_probe) \
	X(ferry_model_new) X(ferry_publisher_new) X(ferry_publish) X(ferry_await_subscribers) X(ferry_describe) \
	X(ferry_subscriber_new) X(ferry_update) X(ferry_await_version) X(ferry_invalidate) X(ferry_report_entry) \
	X(ferry_entry_shape) X(ferry_open_safetensors) X(ferry_describe_files) X(ferry_load_files) \
	X(ferry_ring_new) X(ferry_ring_add_region) X(ferry_ring_add_request) X(ferry_ring_remove) X(ferry_ring_new_signal) \
	X(ferry_ring_open_signal) X(ferry_ring_check) X(ferry_ring_stop) \
	X(ferry_prepare) X(ferry_start) X(ferry_nixl_new) X(ferry_nixl_listen) X(ferry_nixl_use_bucket) \
	X(ferry_nixl_object_sizes) X(ferry_nixl_register) X(ferry_nixl_deregister) X(ferry_nixl_metadata) \
	X(ferry_nixl_add_remote) X(ferry_nixl_remove_remote) X(ferry_nixl_check) X(ferry_nixl_list) \
	X(ferry_nixl_strided_list) X(ferry_nixl_pick_transfer) X(ferry_nixl_resolve_transfer) X(ferry_nixl_post) \
	X(ferry_nixl_poll) X(ferry_nixl_get_telemetry) X(ferry_nixl_notify) X(ferry_nixl_notifications) X(ferry_nixl_send) \
	X(ferry_nixl_fetch) X(ferry_nixl_withdraw) X(ferry_nixl_defaults) X(ferry_wait_unmapped)

/* The library's functions, with the types of their prototypes. */
struct library {
#define FIELD(name) __typeof__(name) *name;
	LIBFERRY(FIELD)
#undef FIELD
};
extern struct library library;

/* It is false until the library is loaded, and in a child that is forked after that, where any call could hang. */
extern bool usable;
/* How often Go has been called. */
extern uint64_t crossings;

/* The status of a call that was not made. */
enum { UNUSABLE = -2 };

/*
 * Calls a function of the library, and gives its status. The GIL is released, unless the call is known to be brief:
 * it waits for nothing but locks that nobody holds for long. To get the GIL back from a busy thread takes milliseconds.
 */
#define CALL(name, ...) CALL_AS(false, name, __VA_ARGS__)
#define CALL_AS(brief, name, ...) \
	({ \
		ferry_status status_ = UNUSABLE; \
		if (usable) { \
			crossings++; \
			PyThreadState *thread_ = (brief) ? NULL : PyEval_SaveThread(); \
			status_ = library.name(__VA_ARGS__); \
			if (thread_) PyEval_RestoreThread(thread_); \
		} \
		status_; \
	})

/* These raise the exception of a status, and return NULL. The first is for what this thread's latest call has given. */
PyObject *raise_status(ferry_status status);
PyObject *refuse(ferry_status status, const char *text);

/* These turn the status of a call into its result. */
PyObject *none_or_raise(ferry_status status);
PyObject *handle_or_raise(ferry_status status, const ferry_handle *made);
PyObject *done_or_raise(ferry_status status); /* False for FERRY_PENDING */

/* Calls a function whose last parameter is where a new handle goes, and gives that. */
#define MAKE(name, ...) \
	({ \
		ferry_handle made_; \
		handle_or_raise(CALL(name, __VA_ARGS__, &made_), &made_); \
	})

/* ---- polls.c ---- */

static inline int32_t cached_status(ferry_handle handle) {
	return usable ? library.ferry_cached_status(handle) : FERRY_NOT_CACHED;
}

/* Polls a transfer, from the cache if it can. Otherwise it calls ask, which is told whether the caller is spinning. */
ferry_status poll_transfer(ferry_handle handle, ferry_status (*ask)(ferry_handle, bool spinning));

/* Reports whether the cache says that an agent has no notifications. It lets other threads run if the caller is spinning. */
bool inbox_is_known_empty(ferry_handle agent);

/* ---- arguments.c ---- */

/* Defines a function of the module, and names it in a table. */
#define FUNCTION(name) static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t arg_count)
#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL}

typedef struct {
	const char *data;
	int64_t length;
} bytes;

/*
 * Is PyArg_ParseTuple for a FUNCTION, with Ferry's errors. What it gives lasts as long as the arguments.
 *   h  uint64_t, such as a handle     n  int64_t     i  int32_t or uint32_t     p  int32_t, from a truth value
 *   s  const char *, from a str or bytes     y  bytes, which are NULL for None     O  PyObject *
 */
#define PARSE(...) parse(args, arg_count, __VA_ARGS__)
bool parse(PyObject *const *args, Py_ssize_t arg_count, const char *format, ...);
bool to_uint64(PyObject *value, uint64_t *out);

/* The C strings of a sequence, which are NULL for None. */
typedef struct {
	const char **items;
	int64_t count;
	PyObject *owner;
} strings;
bool get_strings(PyObject *sequence, strings *out);
void release_strings(strings *given);

PyObject *list_of_handles(const ferry_handle *handles, int64_t count);

/* ---- descriptors.c ---- */

/* Rows, which stay in place until their buffer is released. */
typedef struct {
	const ferry_nixl_row *items;
	int64_t count;
	Py_buffer buffer;
} rows;
bool get_rows(PyObject *array, rows *out);

typedef struct {
	const int64_t *items;
	int64_t count;
	Py_buffer buffer;
	int64_t *many, few[16]; /* hold a copy, if one is needed */
} indices;
/* Takes a list of int, or an array of int32 or int64. It passes anything else to convert, which returns such an array. */
bool get_indices(PyObject *given, PyObject *convert, indices *out);
void release_indices(indices *given);

/* ---- module.c calls these ---- */

int init_library(PyObject *module);
int init_ferry(PyObject *module);
int init_groups(PyObject *module);
int init_weights(PyObject *module);
int init_rings(PyObject *module);
int init_nixl(PyObject *module);
int init_mooncake(PyObject *module);
int init_transfers(PyObject *module);
int init_descriptors(PyObject *module);
int init_memory(PyObject *module);

#endif
