package ucp

import (
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/test/abitest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
)

func TestTheMirrorsMatchTheHeaders(t *testing.T) {
	prefix := nictest.NeedUCX(t)
	var c abitest.Claims
	c.Prefix("ucp_params_t", contextParams{})
	c.Prefix("ucp_worker_params_t", workerParams{})
	c.Prefix("ucp_ep_params_t", epParams{})
	c.Prefix("ucp_mem_map_params_t", mapParams{})
	c.Prefix("ucp_request_param_t", requestParams{})
	c.Struct("ucp_tag_recv_info_t", tagInfo{})
	c.Equal("sizeof(ucs_status_t)", unsafe.Sizeof(statusOK))
	for name, value := range map[string]int{
		"UCP_PARAM_FIELD_FEATURES": paramFeatures, "UCP_PARAM_FIELD_MT_WORKERS_SHARED": paramWorkersShared,
		"UCP_FEATURE_TAG": featureTag, "UCP_FEATURE_WAKEUP": featureWakeup,
		"UCP_WORKER_PARAM_FIELD_THREAD_MODE": workerParamThreadMode, "UCS_THREAD_MODE_SERIALIZED": threadModeSerialized,
		"UCP_EP_PARAM_FIELD_REMOTE_ADDRESS": epParamAddress, "UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE": epParamErrorMode,
		"UCP_EP_PARAM_FIELD_ERR_HANDLER": epParamErrorHandler, "UCP_ERR_HANDLING_MODE_PEER": errorModePeer,
		"UCP_MEM_MAP_PARAM_FIELD_ADDRESS": mapAddress, "UCP_MEM_MAP_PARAM_FIELD_LENGTH": mapLength,
		"UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE": mapMemoryType, "UCS_MEMORY_TYPE_HOST": memoryTypeHost,
		"UCP_OP_ATTR_FIELD_FLAGS": opFlags, "UCP_OP_ATTR_FIELD_MEMORY_TYPE": opMemoryType, "UCP_OP_ATTR_FIELD_MEMH": opMemh,
		"UCP_EP_CLOSE_FLAG_FORCE": closeForce, "UCS_CONFIG_PRINT_CONFIG": printConfig, "UCS_ASYNC_MODE_THREAD": asyncModeThread,
		"UCS_EVENT_SET_EVREAD": eventRead, "UCS_EVENT_SET_EVERR": eventError,
		"UCS_OK": int(statusOK), "UCS_ERR_NO_DEVICE": int(statusNoDevice), "UCS_ERR_BUSY": int(statusBusy), "UCS_ERR_LAST": int(statusLast),
	} {
		c.Equal(name, value)
	}
	c.Check(t, []string{"ucp/api/ucp.h", "ucs/async/async_fwd.h"}, "-I"+prefix+"/include")
}
