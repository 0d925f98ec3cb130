/* Goes from buffers to addresses and back. */
#include "native.h"

FUNCTION(address_of) {
	PyObject *exporter;
	Py_buffer buffer;
	if (!PARSE("O", &exporter) || PyObject_GetBuffer(exporter, &buffer, PyBUF_SIMPLE) != 0) return NULL;
	PyObject *address = PyLong_FromVoidPtr(buffer.buf);
	PyBuffer_Release(&buffer);
	return address;
}

/* What a view exports its bytes from, and keeps their owner by. */
typedef struct {
	PyObject_HEAD
	void *address;
	int64_t size;
	PyObject *owner;
} span;

static int span_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
	return PyBuffer_FillInfo(buffer, self, ((span *)self)->address, ((span *)self)->size, false, flags);
}

static int span_traverse(PyObject *self, visitproc visit, void *arg) {
	Py_VISIT(Py_TYPE(self));
	Py_VISIT(((span *)self)->owner);
	return 0;
}

static void span_dealloc(PyObject *self) {
	PyTypeObject *type = Py_TYPE(self);
	PyObject_GC_UnTrack(self);
	Py_XDECREF(((span *)self)->owner);
	PyObject_GC_Del(self);
	Py_DECREF(type);
}

static PyType_Spec span_spec = {
	.name = "ferry._native.Span",
	.basicsize = sizeof(span),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = (PyType_Slot[]){{Py_bf_getbuffer, span_get_buffer}, {Py_tp_traverse, span_traverse}, {Py_tp_dealloc, span_dealloc}, {0}},
};
static PyObject *span_type;

FUNCTION(view) {
	uint64_t address;
	int64_t size;
	PyObject *owner;
	if (!PARSE("hnO", &address, &size, &owner)) return NULL;
	if (size < 0) return refuse(FERRY_RANGE, "ferry: a view cannot have a negative size");
	span *exporter = (span *)PyType_GenericAlloc((PyTypeObject *)span_type, 0);
	if (!exporter) return NULL;
	exporter->address = (void *)address;
	exporter->size = size;
	exporter->owner = Py_NewRef(owner);
	PyObject *view = PyMemoryView_FromObject((PyObject *)exporter);
	Py_DECREF(exporter);
	return view;
}

static PyMethodDef functions[] = {ENTRY(address_of), ENTRY(view), {0}};

int init_memory(PyObject *module) {
	if (!(span_type = PyType_FromSpec(&span_spec))) return -1;
	return PyModule_AddFunctions(module, functions);
}
