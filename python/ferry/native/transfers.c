/* The transfers of nixl.h. Engines make these calls on every step, so their two types are here too. */
#include "native.h"

#include <structmember.h>

/* ---- Making and posting ---- */

static void refuse_counts(int64_t local, int64_t remote, const char *what) {
	char text[128];
	PyOS_snprintf(text, sizeof text, "there are %ld local and %ld remote %s", local, remote, what);
	refuse(FERRY_RANGE, text);
}

/* Picking and copying this much takes a few microseconds. */
enum { BRIEF_PICKS = 256, BRIEF_MESSAGE = 16 << 10 };

FUNCTION(nixl_pick_transfer) {
	ferry_handle agent, local, remote;
	uint32_t how;
	PyObject *local_picks, *remote_picks, *convert, *transfer = NULL;
	bytes message;
	indices here, there;
	if (!PARSE("hihOhOOy", &agent, &how, &local, &local_picks, &remote, &remote_picks, &convert, &message)) return NULL;
	if (!get_indices(local_picks, convert, &here)) return NULL;
	if (get_indices(remote_picks, convert, &there)) {
		if (here.count == there.count && here.count > 0) {
			ferry_nixl_transfer made;
			bool brief = here.count <= BRIEF_PICKS && message.length <= BRIEF_MESSAGE;
			ferry_status status = CALL_AS(brief, ferry_nixl_pick_transfer, agent, how, local, here.items, remote, there.items,
			                              here.count, message.data, message.length, &made);
			transfer = handle_or_raise(status, &made);
		} else {
			refuse_counts(here.count, there.count, "indices");
		}
		release_indices(&there);
	}
	release_indices(&here);
	return transfer;
}

FUNCTION(nixl_resolve_transfer) {
	ferry_nixl agent;
	int32_t how, local_type, remote_type;
	PyObject *local_array, *remote_array, *transfer = NULL;
	const char *owner;
	bytes message;
	rows here, there;
	if (!PARSE("hiiOsiOy", &agent, &how, &local_type, &local_array, &owner, &remote_type, &remote_array, &message)) return NULL;
	if (!get_rows(local_array, &here)) return NULL;
	if (get_rows(remote_array, &there)) {
		if (here.count != there.count) {
			refuse_counts(here.count, there.count, "descriptors");
		} else {
			transfer = MAKE(ferry_nixl_resolve_transfer, agent, how, local_type, here.items, owner, remote_type, there.items,
			                here.count, message.data, message.length);
		}
		PyBuffer_Release(&there.buffer);
	}
	PyBuffer_Release(&here.buffer);
	return transfer;
}

FUNCTION(nixl_post) {
	ferry_nixl_transfer transfer;
	bytes message;
	return PARSE("hy", &transfer, &message) ? done_or_raise(CALL(ferry_nixl_post, transfer, message.data, message.length)) : NULL;
}

static ferry_status poll_in_go(ferry_handle transfer, bool spinning) { return CALL(ferry_nixl_poll, transfer, spinning); }

FUNCTION(nixl_poll) {
	ferry_nixl_transfer transfer;
	return PARSE("h", &transfer) ? done_or_raise(poll_transfer(transfer, poll_in_go)) : NULL;
}

/* ---- Telemetry ---- */

typedef struct {
	PyObject_HEAD
	ferry_nixl_telemetry figures; /* in microseconds */
} telemetry;

#define FIGURE(name, field) {name, T_LONGLONG, offsetof(telemetry, figures.field), READONLY, NULL}

static PyMemberDef telemetry_members[] = {
	FIGURE("startTime", began), FIGURE("postDuration", post_took), FIGURE("xferDuration", took), FIGURE("totalBytes", bytes),
	FIGURE("descCount", pairs), {0},
};

static PyObject *telemetry_repr(PyObject *self) {
	const ferry_nixl_telemetry *t = &((telemetry *)self)->figures;
	return PyUnicode_FromFormat("nixlXferTelemetry(startTime=%ld, postDuration=%ld, xferDuration=%ld, totalBytes=%ld, descCount=%ld)",
	                            t->began, t->post_took, t->took, t->bytes, t->pairs);
}

static PyType_Spec telemetry_spec = {
	.name = "ferry._native.nixlXferTelemetry",
	.basicsize = sizeof(telemetry),
	.flags = Py_TPFLAGS_DEFAULT,
	.slots = (PyType_Slot[]){
		{Py_tp_doc, "The figures of a transfer's latest post. Times are in microseconds."},
		{Py_tp_members, telemetry_members},
		{Py_tp_repr, telemetry_repr},
		{0},
	},
};
static PyObject *telemetry_type;

/* It is never zero, since engines divide by durations. */
static int64_t microseconds(int64_t nanoseconds) { return nanoseconds < 1000 ? 1 : nanoseconds / 1000; }

FUNCTION(nixl_get_telemetry) {
	ferry_nixl_transfer transfer;
	ferry_nixl_telemetry t;
	if (!PARSE("h", &transfer)) return NULL;
	ferry_status status = CALL_AS(true, ferry_nixl_get_telemetry, transfer, &t);
	if (status) return raise_status(status);
	telemetry *made = (telemetry *)PyType_GenericAlloc((PyTypeObject *)telemetry_type, 0);
	if (!made) return NULL;
	made->figures = (ferry_nixl_telemetry){microseconds(t.began), microseconds(t.post_took), microseconds(t.took), t.bytes, t.pairs};
	return (PyObject *)made;
}

/* ---- The owner of a handle ---- */

typedef struct {
	PyObject_HEAD
	PyObject *agent;
	PyObject *open;   /* the agent's dict of transfers, by handle */
	PyObject *handle; /* exactly an int, so that the dict runs no code for it */
	char released;
} owner;

static PyObject *name_of_open;

static PyObject *owner_new(PyTypeObject *type, PyObject *args, PyObject *named) {
	PyObject *agent, *value;
	if (!named && PyTuple_Size(args) == 2) {
		agent = PyTuple_GetItem(args, 0);
		value = PyTuple_GetItem(args, 1);
	} else if (!PyArg_ParseTupleAndKeywords(args, named, "OO", (char *[]){"agent", "value", NULL}, &agent, &value)) {
		return NULL;
	}
	PyObject *open = PyObject_GetAttr(agent, name_of_open);
	if (!open) return NULL;
	owner *self = NULL;
	if (!PyDict_Check(open) || !PyLong_CheckExact(value)) {
		PyErr_SetString(PyExc_TypeError, "a nixlAgent and one of its handles are needed");
	} else if ((self = (owner *)PyType_GenericAlloc(type, 0))) {
		self->agent = Py_NewRef(agent);
		self->open = Py_NewRef(open);
		self->handle = Py_NewRef(value);
	}
	Py_DECREF(open);
	return (PyObject *)self;
}

/* Is the agent's releaseXferReq. It forgets the handle last, so that a second thread waits too. */
static void release(owner *self) {
	if (!self->released && PyDict_GetItem(self->open, self->handle)) {
		ferry_handle handle = PyLong_AsUnsignedLongMask(self->handle);
		int32_t status = cached_status(handle);
		bool idle = status == FERRY_OK || status == FERRY_INVALID;
		CALL_AS(idle, ferry_close, handle);
		if (idle || PyDict_GetItem(self->open, self->handle)) PyDict_DelItem(self->open, self->handle);
	}
	self->released = true;
}

static PyObject *owner_release(PyObject *self, PyObject *Py_UNUSED(none)) {
	release((owner *)self);
	Py_RETURN_NONE;
}

static int owner_traverse(PyObject *self, visitproc visit, void *arg) {
	Py_VISIT(Py_TYPE(self));
	Py_VISIT(((owner *)self)->agent);
	Py_VISIT(((owner *)self)->open);
	return 0;
}

static void owner_dealloc(PyObject *object) {
	owner *self = (owner *)object;
	PyTypeObject *type = Py_TYPE(object);
	PyObject_GC_UnTrack(object);
	release(self);
	Py_DECREF(self->handle);
	Py_DECREF(self->open);
	Py_DECREF(self->agent);
	PyObject_GC_Del(object);
	Py_DECREF(type);
}

static PyMemberDef owner_members[] = {
	{"_handle", T_OBJECT_EX, offsetof(owner, handle), READONLY, NULL},
	{"_agent", T_OBJECT_EX, offsetof(owner, agent), READONLY, NULL},
	{"_released", T_BOOL, offsetof(owner, released), READONLY, NULL},
	{0},
};

static PyMethodDef owner_methods[] = {
	{"release", owner_release, METH_NOARGS,
	 "release($self)\n--\n\nFree the transfer. One in flight is cancelled, and no longer touches local memory once this returns."},
	{0},
};

static PyType_Spec owner_spec = {
	.name = "ferry._native.TransferOwner",
	.basicsize = sizeof(owner),
	.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.slots = (PyType_Slot[]){
		{Py_tp_doc, "TransferOwner(agent, value)\n--\n\nReleases a nixlAgent's transfer when it is collected."},
		{Py_tp_new, owner_new},
		{Py_tp_traverse, owner_traverse},
		{Py_tp_dealloc, owner_dealloc},
		{Py_tp_members, owner_members},
		{Py_tp_methods, owner_methods},
		{0},
	},
};

static PyMethodDef functions[] = {
	ENTRY(nixl_pick_transfer), ENTRY(nixl_resolve_transfer), ENTRY(nixl_post), ENTRY(nixl_poll), ENTRY(nixl_get_telemetry), {0},
};

int init_transfers(PyObject *module) {
	PyObject *owner_type = PyType_FromSpec(&owner_spec);
	bool ok = owner_type && PyModule_AddType(module, (PyTypeObject *)owner_type) == 0 &&
	          (telemetry_type = PyType_FromSpec(&telemetry_spec)) && PyModule_AddType(module, (PyTypeObject *)telemetry_type) == 0 &&
	          (name_of_open = PyUnicode_InternFromString("_transfers"));
	Py_XDECREF(owner_type);
	return ok ? PyModule_AddFunctions(module, functions) : -1;
}
