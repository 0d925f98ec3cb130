#include "native.h"

static struct PyModuleDef definition = {
	PyModuleDef_HEAD_INIT,
	.m_name = "ferry._native",
	.m_doc = "The calls of libferry.",
	.m_size = -1, /* its state is the process's, as libferry's is */
};

__attribute__((visibility("default"))) PyObject *PyInit__native(void) {
	PyObject *module = PyModule_Create(&definition);
	if (!module) return NULL;
	if (init_library(module) || init_ferry(module) || init_groups(module) || init_weights(module) || init_nixl(module) ||
	    init_mooncake(module) || init_transfers(module) || init_descriptors(module) || init_memory(module) ||
	    init_rings(module)) {
		Py_CLEAR(module);
	}
	return module;
}
