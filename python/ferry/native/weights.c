/* The functions of ferry.h for weights. */
#include "native.h"

/* Each shard's numbers are its region, offset and dimensions, and then its shape, start, extent and strides. */
static bool fill_shards(ferry_shard *shards, strings names, strings dtypes, bytes numbers) {
	const int64_t *next = (const void *)numbers.data;
	int64_t left = numbers.length / sizeof *next;
	for (int64_t i = 0; i < names.count; i++) {
		if (i >= dtypes.count || left < 3 || (uint64_t)next[2] > (uint64_t)(left - 3) / 4) {
			return refuse(FERRY_INVALID, "ferry: the shards are cut short");
		}
		const int64_t n = next[2], *shape = next + 3;
		shards[i] = (ferry_shard){
			.name = names.items[i], .dtype = dtypes.items[i], .region = next[0], .offset = next[1], .dimensions = n,
			.shape = shape, .start = shape + n, .extent = shape + 2 * n, .strides = shape + 3 * n,
		};
		next += 3 + 4 * n;
		left -= 3 + 4 * n;
	}
	return true;
}

FUNCTION(model_new) {
	PyObject *name_list, *dtype_list, *made = NULL;
	strings names, dtypes;
	bytes numbers;
	if (!PARSE("OOy", &name_list, &dtype_list, &numbers) || !get_strings(name_list, &names)) return NULL;
	if (get_strings(dtype_list, &dtypes)) {
		ferry_shard *shards = PyMem_Calloc(names.count, sizeof *shards);
		if (!shards) PyErr_NoMemory();
		if (shards && fill_shards(shards, names, dtypes, numbers)) made = MAKE(ferry_model_new, shards, names.count);
		PyMem_Free(shards);
		release_strings(&dtypes);
	}
	release_strings(&names);
	return made;
}

FUNCTION(open_safetensors) {
	ferry_agent agent;
	const char *location;
	int32_t in_memory;
	return PARSE("hsp", &agent, &location, &in_memory) ? MAKE(ferry_open_safetensors, agent, location, in_memory, NULL) : NULL;
}

FUNCTION(describe_files) {
	ferry_model files;
	return PARSE("h", &files) ? MAKE(ferry_describe_files, files) : NULL;
}

FUNCTION(load_files) {
	ferry_model into, files;
	return PARSE("hh", &into, &files) ? MAKE(ferry_load_files, into, files) : NULL;
}

static bool get_seeds(PyObject *sequence, strings *seeds, ferry_weights_options *options) {
	if (!get_strings(sequence, seeds)) return false;
	options->seeds = seeds->items;
	options->seed_count = seeds->count;
	return true;
}

FUNCTION(describe) {
	ferry_agent agent;
	const char *name;
	PyObject *seed_list;
	strings seeds;
	ferry_weights_options o = {.size = sizeof o};
	if (!PARSE("hsO", &agent, &name, &seed_list) || !get_seeds(seed_list, &seeds, &o)) return NULL;
	PyObject *task = MAKE(ferry_describe, agent, name, &o);
	release_strings(&seeds);
	return task;
}

FUNCTION(publisher_new) {
	ferry_handle agent, model;
	const char *name;
	PyObject *seed_list, *frozen_list, *made = NULL;
	strings seeds, frozen;
	ferry_weights_options o = {.size = sizeof o};
	if (!PARSE("hshOnnOpp", &agent, &name, &model, &seed_list, &o.rank, &o.ranks, &frozen_list, &o.hash_stores, &o.mappable) ||
	    !get_seeds(seed_list, &seeds, &o)) {
		return NULL;
	}
	if (get_strings(frozen_list, &frozen)) {
		o.frozen = frozen.items;
		o.frozen_count = frozen.count;
		made = MAKE(ferry_publisher_new, agent, name, model, &o);
		release_strings(&frozen);
	}
	release_strings(&seeds);
	return made;
}

FUNCTION(publish) {
	ferry_publisher publisher;
	int64_t step;
	return PARSE("hn", &publisher, &step) ? MAKE(ferry_publish, publisher, step) : NULL;
}

FUNCTION(await_subscribers) {
	ferry_version version;
	int64_t at_least;
	return PARSE("hn", &version, &at_least) ? MAKE(ferry_await_subscribers, version, at_least) : NULL;
}

FUNCTION(subscriber_new) {
	ferry_handle agent, model;
	const char *name;
	PyObject *seed_list;
	strings seeds;
	ferry_weights_options o = {.size = sizeof o};
	if (!PARSE("hshOpp", &agent, &name, &model, &seed_list, &o.second_copy, &o.mappable) || !get_seeds(seed_list, &seeds, &o)) {
		return NULL;
	}
	PyObject *task = MAKE(ferry_subscriber_new, agent, name, model, &o);
	release_strings(&seeds);
	return task;
}

FUNCTION(update) {
	ferry_subscriber subscriber;
	int64_t step;
	return PARSE("hn", &subscriber, &step) ? MAKE(ferry_update, subscriber, step) : NULL;
}

FUNCTION(await_version) {
	ferry_subscriber subscriber;
	return PARSE("h", &subscriber) ? MAKE(ferry_await_version, subscriber) : NULL;
}

FUNCTION(invalidate) {
	ferry_subscriber subscriber;
	return PARSE("h", &subscriber) ? none_or_raise(CALL(ferry_invalidate, subscriber)) : NULL;
}

FUNCTION(report_entry) {
	ferry_report report;
	int64_t index;
	return PARSE("hn", &report, &index) ? MAKE(ferry_report_entry, report, index) : NULL;
}

FUNCTION(entry_shape) {
	enum { CAPACITY = 64 }; /* more than a tensor may have */
	ferry_entry entry;
	int64_t shape[CAPACITY], count;
	if (!PARSE("h", &entry)) return NULL;
	ferry_status status = CALL(ferry_entry_shape, entry, shape, CAPACITY, &count);
	return status ? raise_status(status) : list_of_handles((const ferry_handle *)shape, count < CAPACITY ? count : CAPACITY);
}

static PyMethodDef functions[] = {
	ENTRY(model_new), ENTRY(describe), ENTRY(publisher_new), ENTRY(publish), ENTRY(await_subscribers), ENTRY(subscriber_new),
	ENTRY(update), ENTRY(await_version), ENTRY(invalidate), ENTRY(report_entry), ENTRY(entry_shape),
	ENTRY(open_safetensors), ENTRY(describe_files), ENTRY(load_files), {0},
};

int init_weights(PyObject *module) { return PyModule_AddFunctions(module, functions); }
