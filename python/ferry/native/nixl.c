/* The functions of nixl.h, but for those of transfers. */
#include "native.h"

/* ---- Agents ---- */

FUNCTION(nixl_new) {
	const char *name, *backend;
	int32_t networked, port;
	return PARSE("sspi", &name, &backend, &networked, &port) ? MAKE(ferry_nixl_new, name, backend, networked, port) : NULL;
}

FUNCTION(nixl_listen) {
	ferry_nixl agent;
	return PARSE("h", &agent) ? MAKE(ferry_nixl_listen, agent) : NULL;
}

FUNCTION(nixl_use_bucket) {
	ferry_nixl agent;
	PyObject *sequence;
	strings params;
	if (!PARSE("hO", &agent, &sequence) || !get_strings(sequence, &params)) return NULL;
	PyObject *result = none_or_raise(CALL(ferry_nixl_use_bucket, agent, params.items, params.count));
	release_strings(&params);
	return result;
}

FUNCTION(nixl_object_sizes) {
	ferry_nixl agent;
	PyObject *sequence;
	strings keys;
	if (!PARSE("hO", &agent, &sequence) || !get_strings(sequence, &keys)) return NULL;
	PyObject *task = MAKE(ferry_nixl_object_sizes, agent, keys.items, keys.count);
	release_strings(&keys);
	return task;
}

/* ---- Registrations and lists ---- */

/* Is for rows that no longer match what Python made from them, since another thread has edited their list. */
static void refuse_changed_rows(void) { refuse(FERRY_INVALID, "ferry: the descriptors have changed during the call"); }

FUNCTION(nixl_register) {
	ferry_nixl agent;
	int32_t type, backends;
	PyObject *array, *sequence, *result = NULL;
	bytes conditions;
	rows given;
	strings texts;
	if (!PARSE("hiOOyi", &agent, &type, &array, &sequence, &conditions, &backends) || !get_rows(array, &given)) return NULL;
	if (get_strings(sequence, &texts)) {
		if ((texts.items && texts.count != given.count) ||
		    (conditions.data && conditions.length != given.count * 3 * (int64_t)sizeof(ferry_condition))) {
			refuse_changed_rows();
		} else {
			result = none_or_raise(
				CALL(ferry_nixl_register, agent, type, given.items, given.count, texts.items, (const void *)conditions.data, backends));
		}
		release_strings(&texts);
	}
	PyBuffer_Release(&given.buffer);
	return result;
}

FUNCTION(nixl_deregister) {
	ferry_nixl agent;
	int32_t type, backends;
	PyObject *array, *flags, *result = NULL;
	rows given;
	Py_buffer gone = {0};
	if (!PARSE("hiOiO", &agent, &type, &array, &backends, &flags) || !get_rows(array, &given)) return NULL;
	if (flags == Py_None || PyObject_GetBuffer(flags, &gone, PyBUF_WRITABLE) == 0) {
		if (gone.buf && gone.len != given.count) {
			refuse_changed_rows();
		} else {
			result = none_or_raise(CALL(ferry_nixl_deregister, agent, type, given.items, given.count, backends, gone.buf));
		}
		PyBuffer_Release(&gone);
	}
	PyBuffer_Release(&given.buffer);
	return result;
}

FUNCTION(nixl_list) {
	ferry_nixl agent;
	const char *owner;
	int32_t type, strided;
	PyObject *array;
	rows given;
	if (!PARSE("hsiOp", &agent, &owner, &type, &array, &strided) || !get_rows(array, &given)) return NULL;
	int64_t strided_count = given.buffer.len / sizeof(ferry_nixl_strided_row);
	PyObject *list = strided ? MAKE(ferry_nixl_strided_list, agent, owner, type, given.buffer.buf, strided_count)
	                         : MAKE(ferry_nixl_list, agent, owner, type, given.items, given.count);
	PyBuffer_Release(&given.buffer);
	return list;
}

/* ---- Notifications ---- */

FUNCTION(nixl_notify) {
	ferry_nixl agent;
	const char *name;
	bytes message;
	int64_t timeout;
	if (!PARSE("hsyn", &agent, &name, &message, &timeout)) return NULL;
	return done_or_raise(CALL(ferry_nixl_notify, agent, name, message.data, message.length, timeout));
}

/* Is by_sender.setdefault(sender, []).append(message), and takes over both references, which may be NULL. */
static bool add_notification(PyObject *by_sender, PyObject *sender, PyObject *message) {
	PyObject *list = sender && message ? Py_XNewRef(PyDict_GetItem(by_sender, sender)) : NULL;
	if (sender && message && !list && (list = PyList_New(0)) && PyDict_SetItem(by_sender, sender, list) != 0) Py_CLEAR(list);
	bool ok = list && PyList_Append(list, message) == 0;
	Py_XDECREF(list);
	Py_XDECREF(sender);
	Py_XDECREF(message);
	return ok;
}

FUNCTION(nixl_notifications) {
	ferry_nixl agent;
	void *packed;
	int64_t length;
	if (!PARSE("h", &agent)) return NULL;
	if (inbox_is_known_empty(agent)) return PyDict_New();
	ferry_status status = CALL(ferry_nixl_notifications, agent, &packed, &length);
	if (status) return status == FERRY_PENDING ? PyDict_New() : raise_status(status);

	PyObject *by_sender = PyDict_New();
	for (const char *at = packed, *end = at + length; by_sender && at < end;) {
		uint32_t lengths[2];
		memcpy(lengths, at, sizeof lengths);
		const char *name = at + sizeof lengths, *data = name + lengths[0];
		PyObject *sender = PyUnicode_DecodeUTF8(name, lengths[0], "replace");
		if (!add_notification(by_sender, sender, sender ? PyBytes_FromStringAndSize(data, lengths[1]) : NULL)) Py_CLEAR(by_sender);
		at = data + lengths[1];
	}
	free(packed);
	return by_sender;
}

/* ---- Metadata ---- */

FUNCTION(nixl_defaults) {
	const char *backend;
	return PARSE("s", &backend) ? MAKE(ferry_nixl_defaults, backend) : NULL;
}

FUNCTION(nixl_metadata) {
	ferry_nixl agent;
	int32_t type;
	PyObject *array;
	rows given = {.count = -1};
	if (!PARSE("hiO", &agent, &type, &array) || (array != Py_None && !get_rows(array, &given))) return NULL;
	PyObject *message = MAKE(ferry_nixl_metadata, agent, type, given.items, given.count);
	PyBuffer_Release(&given.buffer);
	return message;
}

FUNCTION(nixl_add_remote) {
	ferry_nixl agent;
	bytes metadata;
	return PARSE("hy", &agent, &metadata) ? MAKE(ferry_nixl_add_remote, agent, metadata.data, metadata.length) : NULL;
}

FUNCTION(nixl_remove_remote) {
	ferry_nixl agent;
	const char *name;
	return PARSE("hs", &agent, &name) ? none_or_raise(CALL(ferry_nixl_remove_remote, agent, name)) : NULL;
}

FUNCTION(nixl_check) {
	ferry_nixl agent;
	const char *name;
	int32_t type;
	PyObject *array;
	rows given;
	if (!PARSE("hsiO", &agent, &name, &type, &array) || !get_rows(array, &given)) return NULL;
	PyObject *result = none_or_raise(CALL(ferry_nixl_check, agent, name, type, given.items, given.count));
	PyBuffer_Release(&given.buffer);
	return result;
}

FUNCTION(nixl_send) {
	ferry_nixl agent;
	const char *address, *label;
	bytes metadata;
	if (!PARSE("hssy", &agent, &address, &label, &metadata)) return NULL;
	return none_or_raise(CALL(ferry_nixl_send, agent, address, label, metadata.data, metadata.length));
}

FUNCTION(nixl_fetch) {
	ferry_nixl agent;
	const char *name, *address, *label;
	return PARSE("hsss", &agent, &name, &address, &label) ? none_or_raise(CALL(ferry_nixl_fetch, agent, name, address, label)) : NULL;
}

FUNCTION(nixl_withdraw) {
	ferry_nixl agent;
	const char *address;
	return PARSE("hs", &agent, &address) ? none_or_raise(CALL(ferry_nixl_withdraw, agent, address)) : NULL;
}

static PyMethodDef functions[] = {
	ENTRY(nixl_new), ENTRY(nixl_listen), ENTRY(nixl_use_bucket), ENTRY(nixl_object_sizes), ENTRY(nixl_register),
	ENTRY(nixl_deregister), ENTRY(nixl_list), ENTRY(nixl_notify), ENTRY(nixl_notifications), ENTRY(nixl_metadata),
	ENTRY(nixl_add_remote), ENTRY(nixl_remove_remote), ENTRY(nixl_check), ENTRY(nixl_send), ENTRY(nixl_fetch),
	ENTRY(nixl_withdraw), ENTRY(nixl_defaults), {0},
};

int init_nixl(PyObject *module) { return PyModule_AddFunctions(module, functions); }
