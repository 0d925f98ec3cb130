package ofi

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/test/abitest"
)

var headers = []string{"rdma/fabric.h", "rdma/fi_domain.h", "rdma/fi_endpoint.h", "rdma/fi_cm.h", "rdma/fi_rma.h", "rdma/fi_ext.h"}

func TestMirrorsMatchTheHeaders(t *testing.T) {
	var c abitest.Claims
	for name, value := range map[string]uint64{
		"FI_MSG": fiMsg, "FI_RMA": fiRMA, "FI_READ": fiRead, "FI_WRITE": fiWrite, "FI_RECV": fiRecv, "FI_TRANSMIT": fiTransmit,
		"FI_REMOTE_READ": fiRemoteRead, "FI_REMOTE_WRITE": fiRemoteWrite, "FI_REMOTE_CQ_DATA": fiRemoteCQData,
		"FI_MORE": fiMore, "FI_COMPLETION": fiCompletion, "FI_DELIVERY_COMPLETE": fiDeliveryComplete, "FI_HMEM": fiHMem,
		"FI_REMOTE_COMM": fiRemoteComm, "FI_NUMERICHOST": fiNumericHost, "FI_SOURCE": fiSource,
		"FI_CONTEXT": fiContext, "FI_CONTEXT2": fiContext2,
		"FI_MR_LOCAL": fiMRLocal, "FI_MR_VIRT_ADDR": fiMRVirtAddr, "FI_MR_ALLOCATED": fiMRAllocated,
		"FI_MR_PROV_KEY": fiMRProvKey, "FI_MR_ENDPOINT": fiMREndpoint, "FI_MR_HMEM": fiMRHMem,
		"FI_SOCKADDR": fiSockaddr, "FI_SOCKADDR_IN": fiSockaddr + 1, "FI_SOCKADDR_IN6": fiSockaddrIn6,
		"FI_EP_RDM": fiEPRDM, "FI_THREAD_SAFE": fiThreadSafe, "FI_PROGRESS_AUTO": fiProgressAuto, "FI_RM_ENABLED": fiRMEnabled,
		"FI_CQ_FORMAT_DATA": fiCQFormatData, "FI_WAIT_NONE": fiWaitNone, "FI_WAIT_FD": fiWaitFD, "FI_GETWAIT": fiGetWait,
		"FI_ENABLE": fiEnable, "FI_HMEM_CUDA": fiHMemCUDA, "FI_ADDR_NOTAVAIL": fiNotAvailable, "FI_KEY_NOTAVAIL": fiNotAvailable,
		"FI_ADDR_UNSPEC": fiNotAvailable, "FI_EAGAIN": uint64(errAgain), "FI_ENOMEM": uint64(errNoMemory), "FI_EBUSY": uint64(errBusy),
		"FI_ENODATA": uint64(errNoData), "FI_EAVAIL": uint64(errAvail), "FI_ENOKEY": uint64(errNoKey),
		"FI_EOTHER": firstOwnError, "FI_VERSION(1, 20)": versionDMABuf, "sizeof(struct fi_context2)": uint64(contextSize),
		"FI_OPT_ENDPOINT": fiOptEndpoint, "FI_BUS_PCI": fiBusPCI,
	} {
		c.Equal(name, value)
	}
	for name, mirror := range map[string]any{
		"fid": fid{}, "fid_mr": fidMR{}, "fid_av": fidAV{}, "fid_cq": fidCQ{}, "fid_domain": fidDomain{}, "fi_av_attr": avAttr{},
		"iovec": iovec{}, "fi_msg": msg{}, "fi_rma_iov": rmaIov{}, "fi_msg_rma": msgRMA{}, "fi_cq_data_entry": cqEntry{},
		"fid_eq": fidEQ{}, "fi_eq_attr": eqAttr{}, "fi_eq_err_entry": eqErrEntry{},
	} {
		c.Struct("struct "+name, mirror)
	}
	for name, mirror := range map[string]any{
		"fi_info": info{}, "fi_tx_attr": txAttr{}, "fi_rx_attr": rxAttr{}, "fi_ep_attr": epAttr{}, "fi_domain_attr": domainAttr{},
		"fi_fabric_attr": fabricAttr{}, "fid_fabric": fidFabric{}, "fid_ep": fidEP{},
		"fid_nic": fidNIC{}, "fi_device_attr": deviceAttr{}, "fi_bus_attr": busAttr{}, "fi_link_attr": linkAttr{},
		"fi_ops": fidOps{}, "fi_ops_fabric": fabricOps{}, "fi_ops_domain": domainOps{},
		"fi_ops_msg": msgOps{}, "fi_ops_eq": eqOps{}, "fi_ops_ep": epOps{},
		"fi_ops_mr": mrOps{}, "fi_ops_av": avOps{}, "fi_ops_cq": cqOps{}, "fi_ops_cm": cmOps{}, "fi_ops_rma": rmaOps{},
	} {
		c.Prefix("struct "+name, mirror)
	}
	// The driver allocates these, which have grown.
	for name, mirror := range map[string]any{"fi_cq_attr": cqAttr{}, "fi_mr_attr": mrAttr{}, "fi_cq_err_entry": cqErrEntry{}} {
		c.Prefix("struct "+name, mirror)
		c.Equal(fmt.Sprintf("sizeof(struct %s) <= %d", name, reflect.TypeOf(mirror).Size()), 1)
	}
	c.Check(t, headers)
}

// The headers of Debian 12 are too old for these, so CPATH may name newer ones.
func TestNewerMirrorsMatchTheHeaders(t *testing.T) {
	cc := exec.CommandContext(t.Context(), "cc", "-E", "-dM", "-include", "rdma/fi_domain.h", "-x", "c", os.DevNull)
	if macros, _ := cc.Output(); !bytes.Contains(macros, []byte("FI_MR_DMABUF")) {
		t.Skip("needs the headers of libfabric 1.20 or later")
	}
	var c abitest.Claims
	c.Equal("FI_MR_DMABUF", uint64(fiMRDMABuf))
	c.Equal("offsetof(struct fi_mr_attr, dmabuf)", unsafe.Offsetof(mrAttr{}.iov))
	c.Equal("FI_OPT_CUDA_API_PERMITTED", fiOptCUDAAPIPermitted)
	c.Equal("-FI_OPT_EFA_EMULATED_READ", -fiOptEFAEmulatedRead)
	c.Equal("-FI_OPT_EFA_EMULATED_WRITE", -fiOptEFAEmulatedWrite)
	c.Struct("struct fi_mr_dmabuf", dmabuf{})
	c.Check(t, headers)
}
