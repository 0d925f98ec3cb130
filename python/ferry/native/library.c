/* Loads libferry, and turns its statuses into results and exceptions. */
#include "native.h"

#include <dlfcn.h>
#include <pthread.h>

struct library library;
bool usable;
uint64_t crossings;

static bool forked;
static PyObject *errors; /* the module ferry._errors */

static void in_child(void) {
	forked = forked || usable;
	usable = false;
}

/* It keeps the GIL, so that no thread of Python's forks meanwhile. */
FUNCTION(load) {
	const char *path;
	if (!PARSE("s", &path)) return NULL;
	if (usable || forked) Py_RETURN_NONE;
	void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FIND(name) &&(library.name = dlsym(loaded, #name))
	usable = loaded LIBFERRY(FIND);
#undef FIND
	if (!usable) return PyErr_Format(PyExc_OSError, "%s", dlerror());
	Py_RETURN_NONE;
}

FUNCTION(forked) { return PARSE("") ? PyBool_FromLong(forked) : NULL; }

FUNCTION(crossings) { return PARSE("") ? PyLong_FromUnsignedLongLong(crossings) : NULL; }

static PyObject *new_exception(ferry_status status, const char *text, int32_t number, const char *path) {
	/* Both are copied before anything can collect garbage, since a finalizer's call could replace them. */
	PyObject *text_copy = PyBytes_FromString(text), *path_copy = text_copy ? PyBytes_FromString(path) : NULL;
	PyObject *error = path_copy ? PyObject_CallMethod(errors, "of_call", "iOiO", status, text_copy, number, path_copy) : NULL;
	Py_XDECREF(text_copy);
	Py_XDECREF(path_copy);
	return error;
}

static PyObject *exception_of(ferry_status status) {
	if (forked) return PyObject_CallMethod(errors, "of_fork", NULL);
	if (!usable) return new_exception(FERRY_FAILED, "ferry: libferry has not been loaded", 0, "");
	return new_exception(status, library.ferry_error(), library.ferry_errno(), library.ferry_error_path());
}

FUNCTION(exception) {
	ferry_status status;
	return PARSE("i", &status) ? exception_of(status) : NULL;
}

static PyObject *raise_exception(PyObject *error) {
	if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *raise_status(ferry_status status) { return raise_exception(exception_of(status)); }

PyObject *refuse(ferry_status status, const char *text) { return raise_exception(new_exception(status, text, 0, "")); }

PyObject *none_or_raise(ferry_status status) { return status ? raise_status(status) : Py_NewRef(Py_None); }

PyObject *handle_or_raise(ferry_status status, const ferry_handle *made) {
	return status ? raise_status(status) : PyLong_FromUnsignedLongLong(*made);
}

PyObject *done_or_raise(ferry_status status) {
	return status == FERRY_OK || status == FERRY_PENDING ? PyBool_FromLong(status == FERRY_OK) : raise_status(status);
}

static PyMethodDef functions[] = {ENTRY(load), ENTRY(forked), ENTRY(crossings), ENTRY(exception), {0}};

int init_library(PyObject *module) {
	if (!(errors = PyImport_ImportModule("ferry._errors"))) return -1;
	if (pthread_atfork(NULL, NULL, in_child) != 0) {
		PyErr_NoMemory();
		return -1;
	}
	return PyModule_AddFunctions(module, functions);
}
