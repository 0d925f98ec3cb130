/* The functions of mooncake.h. */
#include "native.h"

/* Is to_uint64, but raises TypeError for a number that does not fit, as Mooncake does. */
static bool to_word(PyObject *value, uint64_t *out) {
	*out = PyLong_CheckExact(value) ? PyLong_AsUnsignedLong(value) : UINT64_MAX;
	if (*out != UINT64_MAX) return true;
	PyErr_Clear();
	if (to_uint64(value, out)) return true;
	if (PyErr_ExceptionMatches(PyExc_OverflowError)) {
		PyErr_Clear();
		PyErr_Format(PyExc_TypeError, "ferry: %R is not an address or a length", value);
	}
	return false;
}

/*
 * Returns the rows of each of some sequences of addresses in turn, with the same lengths. The caller frees them by
 * PyMem_Free.
 */
static ferry_nixl_row *make_rows(PyObject *const *addresses, int sides, PyObject *lengths, int64_t *count) {
	PyObject *column = PySequence_Tuple(lengths); /* which no other thread can change */
	if (!column) return NULL;
	*count = PyTuple_Size(column);
	ferry_nixl_row *made = PyMem_Calloc(sides * *count, sizeof *made);
	bool ok = made || PyErr_NoMemory();
	for (int64_t i = 0; ok && i < *count; i++) ok = to_word(PyTuple_GetItem(column, i), &made[i].length);
	Py_DECREF(column);
	for (int side = 0; ok && side < sides; side++) {
		ferry_nixl_row *row = made + side * *count;
		ok = (column = PySequence_Tuple(addresses[side])) &&
		     (PyTuple_Size(column) == *count || refuse(FERRY_INVALID, "ferry: there are not as many addresses as lengths"));
		for (int64_t i = 0; ok && i < *count; i++) {
			row[i].length = made[i].length;
			ok = to_word(PyTuple_GetItem(column, i), &row[i].address);
		}
		Py_XDECREF(column);
	}
	if (!ok) PyMem_Free(made);
	return ok ? made : NULL;
}

FUNCTION(mooncake_new) {
	const char *host, *devices;
	return PARSE("ss", &host, &devices) ? MAKE(ferry_mooncake_new, host, devices) : NULL;
}

FUNCTION(mooncake_port) {
	ferry_mooncake engine;
	int32_t port;
	if (!PARSE("h", &engine)) return NULL;
	ferry_status status = CALL(ferry_mooncake_port, engine, &port);
	return status ? raise_status(status) : PyLong_FromLong(port);
}

FUNCTION(mooncake_register) {
	ferry_mooncake engine;
	PyObject *addresses, *lengths;
	int64_t count;
	ferry_nixl_row *given = PARSE("hOO", &engine, &addresses, &lengths) ? make_rows(&addresses, 1, lengths, &count) : NULL;
	PyObject *result = given ? none_or_raise(CALL(ferry_mooncake_register, engine, given, count)) : NULL;
	PyMem_Free(given);
	return result;
}

FUNCTION(mooncake_unregister) {
	ferry_mooncake engine;
	PyObject *addresses;
	int64_t count;
	ferry_nixl_row *given = PARSE("hO", &engine, &addresses) ? make_rows(&addresses, 1, addresses, &count) : NULL;
	PyObject *result = given ? none_or_raise(CALL(ferry_mooncake_unregister, engine, given, count)) : NULL;
	PyMem_Free(given);
	return result;
}

FUNCTION(mooncake_probe) {
	ferry_mooncake engine;
	const char *target;
	return PARSE("hs", &engine, &target) ? MAKE(ferry_mooncake_probe, engine, target) : NULL;
}

FUNCTION(mooncake_submit) {
	ferry_mooncake engine;
	const char *target;
	int32_t write;
	PyObject *addresses[2], *lengths;
	bytes notification;
	int64_t count;
	if (!PARSE("hspOOOy", &engine, &target, &write, &addresses[0], &addresses[1], &lengths, &notification)) return NULL;
	ferry_nixl_row *given = make_rows(addresses, 2, lengths, &count);
	if (!given) return NULL;
	PyObject *transfer =
		MAKE(ferry_mooncake_submit, engine, target, write, given, given + count, count, notification.data, notification.length);
	PyMem_Free(given);
	return transfer;
}

FUNCTION(mooncake_await_start) {
	ferry_mooncake_transfer transfer;
	return PARSE("h", &transfer) ? MAKE(ferry_mooncake_await_start, transfer) : NULL;
}

FUNCTION(mooncake_notification) {
	ferry_mooncake engine;
	ferry_message message;
	if (!PARSE("h", &engine)) return NULL;
	ferry_status status = CALL(ferry_mooncake_notification, engine, &message);
	if (status == FERRY_PENDING) Py_RETURN_NONE;
	return handle_or_raise(status, &message);
}

FUNCTION(mooncake_move) {
	PyObject *destination, *source, *size;
	uint64_t to, from, length;
	if (!PARSE("OOO", &destination, &source, &size)) return NULL;
	if (!to_word(destination, &to) || !to_word(source, &from) || !to_word(size, &length)) return NULL;
	return none_or_raise(CALL(ferry_mooncake_move, to, from, length));
}

static PyMethodDef functions[] = {
	ENTRY(mooncake_new), ENTRY(mooncake_port), ENTRY(mooncake_register), ENTRY(mooncake_unregister), ENTRY(mooncake_probe),
	ENTRY(mooncake_submit), ENTRY(mooncake_await_start), ENTRY(mooncake_notification), ENTRY(mooncake_move), {0},
};

int init_mooncake(PyObject *module) { return PyModule_AddFunctions(module, functions); }
