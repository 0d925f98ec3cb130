package verbs

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/abitest"
)

func TestMirrorsMatchTheHeader(t *testing.T) {
	var c abitest.Claims
	c.Prefix("struct ibv_device", ibvDevice{})
	c.Prefix("struct ibv_context", ibvContext{})
	c.Prefix("struct ibv_comp_channel", ibvCompChannel{})
	c.Prefix("struct ibv_mr", ibvMR{})
	c.Prefix("struct ibv_qp", ibvQP{})
	c.Prefix("struct ibv_port_attr", ibvPortAttr{}) // it grows, but ibv_query_port fills it only up to flags
	c.Struct("struct ibv_device_attr", ibvDeviceAttr{})
	c.Struct("struct ibv_gid_entry", ibvGIDEntry{})
	c.Struct("struct ibv_async_event", ibvAsyncEvent{})
	c.Struct("struct ibv_qp_cap", ibvQPCap{})
	c.Struct("struct ibv_qp_init_attr", ibvQPInitAttr{})
	c.Struct("struct ibv_ah_attr", ibvAHAttr{})
	c.Struct("struct ibv_qp_attr", ibvQPAttr{})
	c.Struct("struct ibv_send_wr", ibvSendWR{})
	c.Struct("struct ibv_recv_wr", ibvRecvWR{})
	c.Struct("struct ibv_wc", ibvWC{})
	// This converts only while the fields are the same.
	c.Struct("struct ibv_sge", struct {
		Address uint64 `c:"addr"`
		Size    uint32 `c:"length"`
		Local   uint32 `c:"lkey"`
	}(nic.Segment{}))

	for name, value := range map[string]int{
		"IBV_TRANSPORT_IB": transportIB, "IBV_TRANSPORT_IWARP": transportIWARP,
		"IBV_PORT_INIT": portInitializing, "IBV_PORT_ARMED": portArmed, "IBV_PORT_ACTIVE": portActive,
		"IBV_LINK_LAYER_ETHERNET": linkEthernet, "IBV_QPF_GRH_REQUIRED": portRequiresGRH,
		"IBV_MTU_256": mtu256, "IBV_MTU_4096": mtu4096,
		"IBV_GID_TYPE_IB": int(infiniBand), "IBV_GID_TYPE_ROCE_V1": int(roceV1), "IBV_GID_TYPE_ROCE_V2": int(roceV2),
		"IBV_ACCESS_LOCAL_WRITE": accessLocalWrite, "IBV_ACCESS_REMOTE_WRITE": accessRemoteWrite, "IBV_ACCESS_REMOTE_READ": accessRemoteRead,
		"IBV_ACCESS_RELAXED_ORDERING": accessRelaxedOrdering,
		"IBV_QPT_RC":                  reliableConnection, "IBV_QPS_INIT": stateInit, "IBV_QPS_RTR": stateReadyToReceive, "IBV_QPS_RTS": stateReadyToSend,
		"IBV_WR_RDMA_WRITE": opWrite, "IBV_WR_RDMA_WRITE_WITH_IMM": opWriteImmediate, "IBV_WR_RDMA_READ": opRead,
		"IBV_SEND_SIGNALED": sendSignalled, "IBV_SEND_INLINE": sendInline,
		"IBV_WC_RECV": completedReceive, "IBV_EVENT_DEVICE_FATAL": eventDeviceFatal,
		"IBV_EVENT_PORT_ACTIVE": eventPortActive, "IBV_EVENT_PORT_ERR": eventPortError, "IBV_EVENT_LID_CHANGE": eventLIDChange,
		"IBV_EVENT_PKEY_CHANGE": eventPKeyChange, "IBV_EVENT_GID_CHANGE": eventGIDChange,

		"IBV_QP_STATE": setState, "IBV_QP_ACCESS_FLAGS": setAccess, "IBV_QP_PKEY_INDEX": setPartition, "IBV_QP_PORT": setPort,
		"IBV_QP_AV": setPath, "IBV_QP_PATH_MTU": setMTU, "IBV_QP_TIMEOUT": setTimeout, "IBV_QP_RETRY_CNT": setRetries,
		"IBV_QP_RNR_RETRY": setRNRRetries, "IBV_QP_RQ_PSN": setReceivePSN, "IBV_QP_MAX_QP_RD_ATOMIC": setReadsOut,
		"IBV_QP_MIN_RNR_TIMER": setRNRTimer, "IBV_QP_SQ_PSN": setSendPSN, "IBV_QP_MAX_DEST_RD_ATOMIC": setReadsIn,
		"IBV_QP_DEST_QPN": setDestinationPair,

		"IBV_WC_SUCCESS": statusSuccess, "IBV_WC_LOC_LEN_ERR": statusLocalLength, "IBV_WC_LOC_QP_OP_ERR": statusLocalOperation,
		"IBV_WC_LOC_PROT_ERR": statusLocalProtection, "IBV_WC_WR_FLUSH_ERR": statusFlushed, "IBV_WC_BAD_RESP_ERR": statusBadResponse,
		"IBV_WC_LOC_ACCESS_ERR": statusLocalAccess, "IBV_WC_REM_INV_REQ_ERR": statusRemoteInvalid,
		"IBV_WC_REM_ACCESS_ERR": statusRemoteAccess, "IBV_WC_REM_OP_ERR": statusRemoteOperation,
		"IBV_WC_RETRY_EXC_ERR": statusRetriesExceeded, "IBV_WC_RNR_RETRY_EXC_ERR": statusRNRExceeded,
		"IBV_WC_FATAL_ERR": statusFatal, "IBV_WC_GENERAL_ERR": statusGeneral,
	} {
		c.Equal(name, value)
	}
	c.Check(t, []string{"infiniband/verbs.h"})
}

// The headers of Debian 12 are too old for these, so CPATH may name newer ones.
func TestDataDirectMatchesTheHeader(t *testing.T) {
	cc := exec.CommandContext(t.Context(), "cc", "-E", "-dM", "-include", "infiniband/mlx5dv.h", "-x", "c", os.DevNull)
	if macros, _ := cc.Output(); !bytes.Contains(macros, []byte("DATA_DIRECT")) {
		t.Skip("needs headers of rdma-core that have Data Direct")
	}
	var c abitest.Claims
	c.Equal("MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT", accessDataDirect)
	c.Equal("__builtin_types_compatible_p(__typeof__("+regDirectMR.name+"), struct ibv_mr *(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int, int))", 1)
	c.Equal("__builtin_types_compatible_p(__typeof__("+getDirectPath.name+"), int(struct ibv_context *, char *, size_t))", 1)
	c.Check(t, []string{"infiniband/mlx5dv.h"})
}
