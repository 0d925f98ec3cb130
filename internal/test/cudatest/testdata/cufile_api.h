// As much of cuFile's API as the fake needs, for machines that do not have cufile.h. See api.h.

#include <sys/types.h>
#include <time.h>

typedef int CUfileOpError, CUFileBoolConfigParameter_t;
typedef void *CUfileHandle_t, *CUfileBatchHandle_t;
typedef struct {
	CUfileOpError err;
	CUresult cu_err;
} CUfileError_t;
typedef struct {
	struct {
		size_t unused[3];
		unsigned dstatusflags, dcontrolflags;
	} nvfs;
	unsigned unused[4], max_batch_io_size, last;
} CUfileDrvProps_t;
typedef struct {
	int type;
	union {
		int fd;
		void *handle;
	} handle;
	const void *fs_ops;
} CUfileDescr_t;
typedef struct {
	int mode;
	union {
		struct {
			void *devPtr_base;
			off_t file_offset, devPtr_offset;
			size_t size;
		} batch;
	} u;
	CUfileHandle_t fh;
	int opcode;
	void *cookie;
} CUfileIOParams_t;
typedef struct {
	void *cookie;
	int status;
	size_t ret;
} CUfileIOEvents_t;

enum {
	CU_FILE_SUCCESS = 0,
	CU_FILE_INVALID_VALUE = 5022,
	CU_FILE_MEMORY_ALREADY_REGISTERED = 5023,
	CU_FILE_INTERNAL_ERROR = 5030,
	CU_FILE_NVME_SUPPORTED = 4,
	CU_FILE_HANDLE_TYPE_OPAQUE_FD = 1,
	CUFILE_PARAM_FORCE_COMPAT_MODE = 2,
	CUFILE_BATCH = 1,
	CUFILE_READ = 0,
	CUFILE_WRITE = 1,
	CUFILE_PENDING = 0x02,
	CUFILE_COMPLETE = 0x10,
	CUFILE_TIMEOUT = 0x20,
	CUFILE_FAILED = 0x40,
};
