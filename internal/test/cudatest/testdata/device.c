// Devices, contexts and errors.

#define REQUIRE_DEVICE(handle) REQUIRE(handle >= FIRST_HANDLE && handle < FIRST_HANDLE + DEVICES, CUDA_ERROR_INVALID_DEVICE)

CUresult cuInit(unsigned flags) {
	ENTER(NOTHING);
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	initialized = true;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
	switch ((int)error) {
	case CUDA_ERROR_OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; break;
	case CUDA_ERROR_ILLEGAL_ADDRESS: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; break;
	default: return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
	*text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "a bad access";
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
	ENTER(INIT);
	*count = DEVICES;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	ENTER(INIT);
	REQUIRE(ordinal >= 0 && ordinal < DEVICES, CUDA_ERROR_INVALID_DEVICE);
	*device = FIRST_HANDLE + ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	snprintf(name, size, "Fake GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	snprintf(id, size, "FFFF:%02X:00.0", device - FIRST_HANDLE);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	*size = CAPACITY;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	*context = &contexts[device - FIRST_HANDLE];
	(*context)->references++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
	ENTER(INIT);
	REQUIRE_DEVICE(device);
	CUcontext c = &contexts[device - FIRST_HANDLE];
	REQUIRE(c->references > 0, CUDA_ERROR_INVALID_CONTEXT);
	if (--c->references > 0) return CUDA_SUCCESS;
	for (int i = 0; i < DEVICES; i++) c->peers[i] = contexts[i].peers[ordinal_of(c)] = false;
	REQUIRE(c->resources == 0, CUDA_SUCCESS);
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
	ENTER(INIT);
	REQUIRE(context && context->references > 0 && depth < 8, CUDA_ERROR_INVALID_CONTEXT);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
	ENTER(INIT);
	REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
	*context = stack[--depth];
	REQUIRE(depth > 0 || capture_mode == 0, CUDA_SUCCESS);
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
	ENTER(INIT);
	*context = current();
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
	ENTER(INIT);
	CUstreamCaptureMode old = capture_mode;
	capture_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
	ENTER(SOUND_CONTEXT);
	REQUIRE(peer != current() && peer->references > 0, CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	if (has_peer(current(), peer)) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	current()->peers[ordinal_of(peer)] = true;
	return CUDA_SUCCESS;
}
