/* Turns the descriptors and indices of NIXL's API into arrays, which Python's own loops take too long to do. */
#include "native.h"

/* ---- Descriptors ---- */

bool get_rows(PyObject *array, rows *out) {
	if (PyObject_GetBuffer(array, &out->buffer, PyBUF_SIMPLE) != 0) return false;
	out->items = out->buffer.buf;
	out->count = out->buffer.len / sizeof *out->items;
	return true;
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
	ok = ok && to_uint64(PyTuple_GetItem(fields, 0), &out->address) && to_uint64(PyTuple_GetItem(fields, 1), &out->length) &&
	     to_uint64(PyTuple_GetItem(fields, 2), &out->device) && (width == 3 || keep_text(PyTuple_GetItem(fields, 3), index, texts));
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

/* Returns where a copy of that many goes, or NULL with an exception. */
static int64_t *make_room(indices *out, int64_t count) {
	int64_t *copy = out->few;
	if (count * sizeof *copy > sizeof out->few && !(copy = out->many = PyMem_New(int64_t, count))) PyErr_NoMemory();
	out->items = copy;
	out->count = count;
	return copy;
}

typedef enum { FAILED, TAKEN, OTHER_FORM } outcome;

static outcome of_list(PyObject *list, indices *out) {
	int64_t *copy = make_room(out, PyList_Size(list));
	if (!copy) return FAILED;
	for (int64_t i = 0; i < out->count; i++) {
		PyObject *item = PyList_GetItem(list, i);
		if (!PyLong_CheckExact(item)) return OTHER_FORM;
		int overflow;
		copy[i] = PyLong_AsLongAndOverflow(item, &overflow);
		if (overflow) return OTHER_FORM;
	}
	return TAKEN;
}

static outcome of_array(PyObject *array, indices *out) {
	Py_buffer *buffer = &out->buffer;
	if (PyObject_GetBuffer(array, buffer, PyBUF_FORMAT | PyBUF_ND) != 0) { /* it is none, or is not contiguous */
		PyErr_Clear();
		return OTHER_FORM;
	}
	char type = buffer->ndim == 1 && buffer->format && buffer->format[0] && !buffer->format[1] ? buffer->format[0] : 0;
	if (type == 'l' || type == 'q') {
		out->items = buffer->buf;
		out->count = buffer->shape[0];
		return TAKEN;
	}
	if (type != 'i') return OTHER_FORM;
	const int32_t *narrow = buffer->buf;
	int64_t count = buffer->shape[0], *copy = make_room(out, count);
	if (!copy) return FAILED;
	for (int64_t i = 0; i < count; i++) copy[i] = narrow[i];
	return TAKEN;
}

static outcome of_either(PyObject *given, indices *out) {
	out->buffer.obj = NULL;
	out->many = NULL;
	outcome result = PyList_CheckExact(given) ? of_list(given, out) : of_array(given, out);
	if (result != TAKEN) release_indices(out);
	return result;
}

bool get_indices(PyObject *given, PyObject *convert, indices *out) {
	outcome result = of_either(given, out);
	if (result != OTHER_FORM) return result == TAKEN;
	PyObject *array = PyObject_CallFunctionObjArgs(convert, given, NULL);
	if (!array) return false;
	result = of_either(array, out);
	Py_DECREF(array);
	if (result == OTHER_FORM) PyErr_SetString(PyExc_TypeError, "ferry: expected an array of int64");
	return result == TAKEN;
}

void release_indices(indices *given) {
	if (given->many) PyMem_Free(given->many);
	PyBuffer_Release(&given->buffer);
}

static PyMethodDef functions[] = {ENTRY(pack_rows), {0}};

int init_descriptors(PyObject *module) { return PyModule_AddFunctions(module, functions); }
