/* The functions of mooncake.h. */
#include "native.h"

/* Is to_uint64, but raises TypeError for a number that does not fit, as Mooncake does. */
static bool to_word(PyObject *value, uint64_t *out) {
	if (to_uint64(value, out)) return true;
	if (PyErr_ExceptionMatches(PyExc_OverflowError)) {
		PyErr_Clear();
		PyErr_Format(PyExc_TypeError, "ferry: %R is not an address or a length", value);
	}
	return false;
}

/* Reads a list's item, which fails if an earlier one's __index__ has shortened the list. */
static bool item_to_word(PyObject *list, int64_t index, uint64_t *out) {
	PyObject *item = PyList_GetItem(list, index);
	if (!item) return false;
	if (PyLong_CheckExact(item) && (*out = PyLong_AsUnsignedLong(item)) != UINT64_MAX) return true;
	PyErr_Clear();
	Py_INCREF(item);
	bool ok = to_word(item, out);
	Py_DECREF(item);
	return ok;
}

/* A list is not copied, since that would take as long as reading it. */
static PyObject *as_list(PyObject *sequence) { return PyList_Check(sequence) ? Py_NewRef(sequence) : PySequence_List(sequence); }

/*
 * Returns the rows of each of some sequences of addresses in turn, with the same lengths. The caller frees them by
 * PyMem_Free.
 */
static ferry_nixl_row *make_rows(PyObject *const *addresses, int sides, PyObject *lengths, int64_t *count) {
	PyObject *column = as_list(lengths);
	if (!column) return NULL;
	*count = PyList_Size(column);
	ferry_nixl_row *made = PyMem_New(ferry_nixl_row, sides * *count);
	bool ok = made || PyErr_NoMemory();
	for (int64_t i = 0; ok && i < *count; i++) ok = item_to_word(column, i, &made[i].length);
	Py_DECREF(column);
	for (int side = 0; ok && side < sides; side++) {
		ferry_nixl_row *row = made + side * *count;
		ok = (column = as_list(addresses[side])) &&
		     (PyList_Size(column) == *count || refuse(FERRY_INVALID, "ferry: there are not as many addresses as lengths"));
		for (int64_t i = 0; ok && i < *count; i++) {
			row[i] = (ferry_nixl_row){.length = made[i].length};
			ok = item_to_word(column, i, &row[i].address);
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
