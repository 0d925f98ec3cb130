/* Turns the descriptors and indices of NIXL's API into arrays, which Python's own loops take too long to do. */
#include "native.h"

/* ---- Descriptors ---- */

bool get_rows(PyObject *array, rows *out) {
	if (PyObject_GetBuffer(array, &out->buffer, BUFFER_SIMPLE) != 0) return false;
	out->items = out->buffer.buf;
	out->count = out->buffer.len / sizeof *out->items;
	return true;
}

void refuse_changed_rows(void) { refuse(FERRY_INVALID, "ferry: the descriptors have changed during the call"); }

static bool pack_number(PyObject *field, uint64_t *out) {
	PyObject *number = PyNumber_Index(field);
	if (!number) return false;
	*out = PyLong_AsUnsignedLong(number);
	Py_DECREF(number);
	return *out != UINT64_MAX || !PyErr_Occurred();
}

static bool keep_text(PyObject *text, Py_ssize_t index, PyObject *texts) {
	int has_text = PyObject_IsTrue(text);
	if (has_text <= 0) return has_text == 0;
	PyObject *key = PyLong_FromSsize_t(index);
	bool ok = key && PyDict_SetItem(texts, key, text) == 0;
	Py_XDECREF(key);
	return ok;
}

static bool pack_row(PyObject *descriptor, int32_t width, Py_ssize_t index, ferry_nixl_row *out, PyObject *texts) {
	PyObject *fields = PySequence_Tuple(descriptor);
	if (!fields) return false;
	bool ok = PyTuple_Size(fields) == width || PyErr_Format(PyExc_ValueError, "each descriptor must have %d fields", width);
	ok = ok && pack_number(PyTuple_GetItem(fields, 0), &out->address) && pack_number(PyTuple_GetItem(fields, 1), &out->length) &&
	     pack_number(PyTuple_GetItem(fields, 2), &out->device) && (width == 3 || keep_text(PyTuple_GetItem(fields, 3), index, texts));
	Py_DECREF(fields);
	return ok;
}

FUNCTION(pack_rows) {
	PyObject *sequence, *texts;
	int32_t width;
	if (!PARSE("OiO", &sequence, &width, &texts)) return NULL;
	PyObject *descriptors = PySequence_Tuple(sequence); /* which a field's own code cannot change */
	if (!descriptors) return NULL;
	Py_ssize_t count = PyTuple_Size(descriptors);
	PyObject *packed = PyByteArray_FromStringAndSize(NULL, count * sizeof(ferry_nixl_row));
	ferry_nixl_row *items = packed ? (void *)PyByteArray_AsString(packed) : NULL;
	for (Py_ssize_t i = 0; packed && i < count; i++) {
		if (!pack_row(PyTuple_GetItem(descriptors, i), width, i, &items[i], texts)) Py_CLEAR(packed);
	}
	Py_DECREF(descriptors);
	return packed;
}

/* ---- Indices ---- */

/* Each of these two gives 1 if it has filled out, 0 if the value is not of its form, and -1 with an exception. */

static int of_list(PyObject *list, indices *out) {
	out->count = PyList_Size(list);
	if (!(out->items = out->copy = PyMem_New(int64_t, out->count))) return PyErr_NoMemory(), -1;
	for (int64_t i = 0; i < out->count; i++) {
		PyObject *item = PyList_GetItem(list, i);
		int overflow = 0;
		if (PyLong_CheckExact(item)) out->copy[i] = PyLong_AsLongAndOverflow(item, &overflow);
		if (!PyLong_CheckExact(item) || overflow) return 0;
	}
	return 1;
}

static int of_array(PyObject *array, indices *out) {
	Py_buffer *buffer = &out->buffer;
	if (!PyObject_CheckBuffer(array)) return 0;
	if (PyObject_GetBuffer(array, buffer, BUFFER_FORMAT | BUFFER_SHAPE) != 0) return PyErr_Clear(), 0; /* it is not contiguous */
	char type = buffer->ndim == 1 && buffer->format && !buffer->format[1] ? buffer->format[0] : 0;
	if (type != 'i' && type != 'l' && type != 'q') return 0;
	out->count = buffer->shape[0];
	out->items = buffer->buf;
	if (type == 'i') {
		if (!(out->items = out->copy = PyMem_New(int64_t, out->count))) return PyErr_NoMemory(), -1;
		const int32_t *narrow = buffer->buf;
		for (int64_t i = 0, count = out->count; i < count; i++) out->copy[i] = narrow[i];
	}
	return 1;
}

static int of_either(PyObject *given, indices *out) {
	*out = (indices){0};
	int found = PyList_CheckExact(given) ? of_list(given, out) : of_array(given, out);
	if (found != 1) release_indices(out);
	return found;
}

bool get_indices(PyObject *given, PyObject *convert, indices *out) {
	int found = of_either(given, out);
	if (found != 0) return found == 1;
	PyObject *array = PyObject_CallFunctionObjArgs(convert, given, NULL);
	if (!array) return false;
	found = of_either(array, out);
	Py_DECREF(array);
	if (found == 0) PyErr_SetString(PyExc_TypeError, "ferry: expected an array of int64");
	return found == 1;
}

void release_indices(indices *given) {
	PyMem_Free(given->copy);
	PyBuffer_Release(&given->buffer);
}

static PyMethodDef functions[] = {ENTRY(pack_rows), {0}};

int init_descriptors(PyObject *module) { return PyModule_AddFunctions(module, functions); }
