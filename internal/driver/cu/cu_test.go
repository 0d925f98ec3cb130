package cu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/abitest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func fromToolkit(t *testing.T, variable string) string {
	if os.Getenv(variable) == "" {
		testkit.Lacks(t, variable, errors.New("run the tests by .ci/cuda"))
	}
	return os.Getenv(variable)
}

// The functions' parameters are checked by the fake, which is built with the same header.
func TestTheBindingAgreesWithTheHeader(t *testing.T) {
	include := fromToolkit(t, "FERRY_TEST_CUDA_INCLUDE")
	var claims abitest.Claims
	for name, value := range map[string]any{
		"CUDA_SUCCESS":                           Success,
		"CUDA_ERROR_INVALID_VALUE":               InvalidValue,
		"CUDA_ERROR_OUT_OF_MEMORY":               OutOfMemory,
		"CUDA_ERROR_STUB_LIBRARY":                StubLibrary,
		"CUDA_ERROR_NO_DEVICE":                   NoDevice,
		"CUDA_ERROR_INVALID_CONTEXT":             InvalidContext,
		"CUDA_ERROR_INVALID_HANDLE":              InvalidHandle,
		"CUDA_ERROR_NOT_FOUND":                   NotFound,
		"CUDA_ERROR_NOT_READY":                   NotReady,
		"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED": PeerAccessAlreadyEnabled,
		"CUDA_ERROR_NOT_SUPPORTED":               NotSupported,
		"CUDA_ERROR_UNKNOWN":                     Unknown,

		"CU_MEMORYTYPE_HOST":             HostMemory,
		"CU_MEMORYTYPE_DEVICE":           DeviceMemory,
		"CU_MEMHOSTALLOC_PORTABLE":       hostPortable,
		"CU_MEMHOSTALLOC_DEVICEMAP":      hostDeviceMap,
		"CU_MEMHOSTREGISTER_PORTABLE":    hostPortable,
		"CU_MEMHOSTREGISTER_DEVICEMAP":   hostDeviceMap,
		"CU_STREAM_NON_BLOCKING":         streamNonBlocking,
		"CU_STREAM_CAPTURE_MODE_RELAXED": captureModeRelaxed,
		"CU_EVENT_BLOCKING_SYNC":         eventBlockingSync,
		"CU_EVENT_DISABLE_TIMING":        eventDisableTiming,

		"CU_POINTER_ATTRIBUTE_MEMORY_TYPE":                attributeMemoryType,
		"CU_POINTER_ATTRIBUTE_DEVICE_POINTER":             attributeDevicePointer,
		"CU_POINTER_ATTRIBUTE_IS_MANAGED":                 attributeManaged,
		"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL":             attributeOrdinal,
		"CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE": attributeLegacyIPC,
		"CU_POINTER_ATTRIBUTE_RANGE_START_ADDR":           attributeRangeStart,
		"CU_POINTER_ATTRIBUTE_RANGE_SIZE":                 attributeRangeSize,
		"CU_POINTER_ATTRIBUTE_SYNC_MEMOPS":                attributeSyncMemops,

		"CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR": handleTypeDescriptor,
		"CU_MEM_LOCATION_TYPE_DEVICE":              locationDevice,
		"CU_MEM_ACCESS_FLAGS_PROT_READ":            accessRead,

		"sizeof(CUipcMemHandle)":                                   binary.Size(Handle{}),
		"CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS":                       ipcLazyPeerAccess,
		"CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD":                      handleTypeDMABuf,
		"CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE":              dmaBufOverPCIe,
		"CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED":            RDMASupported,
		"CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS": RDMAFlushes,
		"CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING":      RDMAOrdering,
		"CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED":                    DMABufSupported,
		"CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST":              flushOptionHost,
		"CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER":                 orderingOwner,
		"CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX":       flushTarget,
		"CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER":                 flushToOwner,
	} {
		claims.Equal(name, value)
	}
	claims.Struct("CUmemAccessDesc", accessDescription{})
	claims.Struct("CUmemLocation", location{})
	for size, types := range map[int]string{
		4: "CUresult CUdevice CUmemorytype CUpointer_attribute CUstreamCaptureMode CUdevice_attribute CUmemRangeHandleType CUmemAllocationHandleType",
		8: "CUdeviceptr CUcontext CUstream CUevent CUmodule CUfunction CUmemGenericAllocationHandle size_t",
	} {
		for name := range strings.FieldsSeq(types) {
			claims.Equal("sizeof("+name+")", size)
		}
	}
	// A library keeps the old versions of a function too, so it is the header that says which one is meant.
	for _, symbol := range slices.Concat(symbols, optional) {
		claims.Equal(fmt.Sprintf("sizeof(&%s) && !__builtin_strcmp(EXPANDED(%s), %q)", symbol, strings.TrimSuffix(symbol, "_v2"), symbol), 1)
	}
	claims.Check(t, []string{"cuda.h"}, "-isystem", include, "-DQUOTED(x)=#x", "-DEXPANDED(x)=QUOTED(x)")
}

func TestTheStubHasEverySymbol(t *testing.T) {
	stub := fromToolkit(t, "FERRY_TEST_CUDA_STUB")
	testkit.Check(t, testkit.ErrOf(Load(stub, optional...)))
	testkit.WantError(t, testkit.ErrOf(Load(stub, "cuNothing")), nil, "too old", "cuNothing")
}

func TestTheKernelAssembles(t *testing.T) {
	ptxas := fromToolkit(t, "FERRY_TEST_PTXAS")
	for _, architecture := range []string{"sm_50", "sm_70", "sm_80", "sm_90", "sm_100", "sm_120"} {
		command := exec.CommandContext(t.Context(), ptxas, "--warning-as-error", "--warn-on-spills", "-arch", architecture,
			"-o", filepath.Join(t.TempDir(), "copy.cubin"), "copy.ptx")
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("for %s: %v\n%s", architecture, err, output)
		}
	}
}
