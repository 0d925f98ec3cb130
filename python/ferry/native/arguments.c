/* Turns Python's values into C's. */
#include "native.h"

#include <stdarg.h>

_Static_assert(sizeof(long) == sizeof(int64_t), "libferry needs 64 bits");

static bool to_int64(PyObject *value, int64_t *out) {
	int overflow;
	*out = PyLong_AsLongAndOverflow(value, &overflow);
	if (overflow) return refuse(FERRY_RANGE, "ferry: a number does not fit in 64 bits");
	return *out != -1 || !PyErr_Occurred();
}

static bool to_int32(PyObject *value, int32_t *out) {
	int64_t wide;
	if (!to_int64(value, &wide)) return false;
	*out = (int32_t)wide;
	return *out == wide || refuse(FERRY_RANGE, "ferry: a number does not fit in 32 bits");
}

bool to_uint64(PyObject *value, uint64_t *out) {
	PyObject *number = PyNumber_Index(value);
	if (!number) return false;
	*out = PyLong_AsUnsignedLong(number);
	Py_DECREF(number);
	return *out != UINT64_MAX || !PyErr_Occurred();
}

static bool to_bytes(PyObject *value, bytes *out) {
	char *data = NULL;
	Py_ssize_t length = 0;
	if (value != Py_None && PyBytes_AsStringAndSize(value, &data, &length) != 0) return false;
	*out = (bytes){data, length};
	return true;
}

static bool to_string(PyObject *value, const char **out) {
	Py_ssize_t length;
	if (PyUnicode_Check(value)) {
		if (!(*out = PyUnicode_AsUTF8AndSize(value, &length))) return false;
	} else if (PyBytes_Check(value)) {
		*out = PyBytes_AsString(value);
		length = PyBytes_Size(value);
	} else {
		PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");
		if (name) PyErr_Format(PyExc_TypeError, "ferry: expected a str, not %S", name);
		Py_XDECREF(name);
		return false;
	}
	return strlen(*out) == (size_t)length || refuse(FERRY_INVALID, "ferry: a name, path or setting cannot hold a zero byte");
}

bool parse(PyObject *const *args, Py_ssize_t arg_count, const char *format, ...) {
	if (strlen(format) != (size_t)arg_count) {
		return PyErr_Format(PyExc_TypeError, "ferry: expected %zu arguments, not %zd", strlen(format), arg_count);
	}
	va_list outputs;
	va_start(outputs, format);
	bool ok = true;
	for (Py_ssize_t i = 0; ok && i < arg_count; i++) {
		switch (format[i]) {
		case 'h': ok = to_uint64(args[i], va_arg(outputs, uint64_t *)); break;
		case 'n': ok = to_int64(args[i], va_arg(outputs, int64_t *)); break;
		case 'i': ok = to_int32(args[i], va_arg(outputs, int32_t *)); break;
		case 'p': ok = (*va_arg(outputs, int32_t *) = PyObject_IsTrue(args[i])) >= 0; break;
		case 's': ok = to_string(args[i], va_arg(outputs, const char **)); break;
		case 'y': ok = to_bytes(args[i], va_arg(outputs, bytes *)); break;
		default: *va_arg(outputs, PyObject **) = args[i];
		}
	}
	va_end(outputs);
	return ok;
}

bool get_strings(PyObject *sequence, strings *out) {
	*out = (strings){0};
	if (sequence == Py_None) return true;
	if (!(out->owner = PySequence_Tuple(sequence))) return false; /* which no other thread can change */
	out->count = PyTuple_Size(out->owner);
	bool ok = (out->items = PyMem_Calloc(out->count, sizeof *out->items)) || PyErr_NoMemory();
	for (int64_t i = 0; ok && i < out->count; i++) ok = to_string(PyTuple_GetItem(out->owner, i), &out->items[i]);
	if (!ok) release_strings(out);
	return ok;
}

void release_strings(strings *given) {
	PyMem_Free(given->items);
	Py_XDECREF(given->owner);
}

PyObject *list_of_handles(const ferry_handle *handles, int64_t count) {
	PyObject *list = PyList_New(count);
	for (int64_t i = 0; list && i < count; i++) {
		PyObject *handle = PyLong_FromUnsignedLongLong(handles[i]);
		if (!handle || PyList_SetItem(list, i, handle) != 0) Py_CLEAR(list);
	}
	return list;
}
