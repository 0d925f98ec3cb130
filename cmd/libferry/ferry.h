/*
 * Ferry moves bytes between processes, GPUs, files and object stores. docs/guides/c.md is the guide to this header.
 *
 * Every function may be called from any thread. None keeps a pointer that it is given, but for the memory and conditions
 * of a region, and the buffers of a group's task. Outputs are written only on success. Strings end in a zero byte
 * unless they come with a length.
 *
 * The library must not be used in a child that was forked after it was loaded.
 */
#ifndef FERRY_H
#define FERRY_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/* Later releases may add codes. */
typedef int32_t ferry_status;
enum {
	FERRY_OK = 0,
	FERRY_PENDING = 1,    /* a wait has timed out, and the operation goes on */
	FERRY_CLOSED = 2,     /* this process has closed something that the call needs */
	FERRY_RANGE = 3,      /* a range, index or size is out of bounds, or two lists do not go together */
	FERRY_DENIED = 4,     /* a bad credential, or access that was not given */
	FERRY_NOT_FOUND = 5,  /* no share, agent, file, object or bucket has that name */
	FERRY_EXISTS = 6,     /* the name is in use */
	FERRY_REVOKED = 7,    /* the share has expired, or its owner has closed it */
	FERRY_PEER_LOST = 8,  /* the peer cannot be reached, or the connection broke under the call */
	FERRY_ACTIVE = 9,     /* the request's previous transfer has not ended */
	FERRY_LIMIT = 10,     /* input past a stated limit */
	FERRY_CANCELLED = 11, /* ferry_cancel has ended it */
	FERRY_TIMEOUT = 12,   /* the operation has timed out, and has been cancelled */
	FERRY_BAD_HANDLE = 13, /* a handle has been closed, is of another type, or never was one */
	FERRY_INVALID = 14,   /* a null pointer, a negative count, or an unknown option */
	FERRY_FAILED = 15,    /* anything that has no code of its own */
	FERRY_MISMATCH = 16,  /* the ranks of a group have asked for different collectives */
	FERRY_TORN = 17       /* an update has failed midway, and the tensors hold parts of two versions */
};

/* Describes this thread's latest status other than FERRY_OK. The text lasts until its next. It is never NULL. */
const char *ferry_error(void);
/* The errno of the system call of this process that caused that status, or zero. */
int32_t ferry_errno(void);
/* The path of the file that it was about, or "". It lasts as long as the text. */
const char *ferry_error_path(void);

/* ---- Handles ---- */

/* No handle is zero, and none is given out twice. Pass each to ferry_close, even once its agent is closed. */
typedef uint64_t ferry_handle;
typedef ferry_handle ferry_agent, ferry_region, ferry_list, ferry_share, ferry_peer, ferry_request;
typedef ferry_handle ferry_task, ferry_message, ferry_bucket, ferry_queue, ferry_group, ferry_ring;
typedef ferry_handle ferry_model, ferry_publisher, ferry_version, ferry_subscriber, ferry_report, ferry_entry;

/*
 * Closes what the handle stands for, and frees the handle whatever the status. Any order is safe, and zero is
 * ignored. Once it returns for an agent, a region, a share or a request, that no longer touches your memory.
 * A peer stays connected: see ferry_disconnect. What was made from a list does not need its handle.
 */
ferry_status ferry_close(ferry_handle handle);
/*
 * For event loops: the task does the work of ferry_close, or for a peer that of ferry_disconnect. Cancelling it only
 * waits for it. The handle must still go to ferry_close, which then has nothing to wait for.
 */
ferry_status ferry_begin_close(ferry_handle handle, ferry_task *task);

enum { /* numbers */
	FERRY_SIZE = 1,      /* region, list, envelope: its bytes */
	FERRY_PIECES = 2,    /* list */
	FERRY_ADDRESS = 3,   /* region: where its host memory starts, or 0. Ring: its ferry_kernel_ring */
	FERRY_IDENTITY = 4,  /* peer: the same for two open handles only if they stand for the same peer */
	FERRY_MOVED = 5,     /* request: the bytes of the latest transfer that have completed so far */
	FERRY_ELAPSED = 6,   /* request: the nanoseconds of the latest transfer so far */
	FERRY_KIND = 7,      /* message: FERRY_NOTIFICATION or the kind of event */
	FERRY_MISSED = 8,    /* message: how many events were dropped before it */
	FERRY_CAUSE = 9,     /* message: the ferry_status of why the peer left or the copy failed */
	FERRY_ENCRYPTED = 10, /* peer: 1 if the bytes that go to it are encrypted, or else 0 */
	FERRY_RANK = 11,     /* group: this process's. Envelope: the sender's */
	FERRY_RANKS = 12,    /* group: how many it has */
	FERRY_TAG = 13,      /* envelope */
	FERRY_KERNEL_HANDLE = 14, /* what ferry_ring_open_signal makes */
	FERRY_STEP = 20,     /* version, report. Subscriber: that of its tensors, or -1 before the first and while torn */
	FERRY_FROM_PUBLISHER = 21, /* report: the bytes that were read from the publisher's ranks */
	FERRY_ENTRIES = 22   /* report: how many it has */
};
ferry_status ferry_get_number(ferry_handle handle, int32_t which, int64_t *number);

enum { /* texts */
	FERRY_NAME = 101,      /* agent, share, peer. Message: the first share of a failed copy */
	FERRY_LISTENING = 102, /* agent: its host:port */
	FERRY_TICKET = 103,    /* agent: what a peer needs to connect. Treat it as a password */
	FERRY_PATH = 104,      /* peer, request: the transport or store in use, such as "shm" */
	FERRY_FALLBACK = 105,  /* region, share, peer, request: why a better path is not in use, or nothing */
	FERRY_DATA = 106,      /* message: the notification, which may be any bytes */
	FERRY_REASON = 107,    /* message, entry: FERRY_CAUSE in words */
	FERRY_DTYPE = 108      /* entry: PyTorch's name for it, such as "bfloat16", or else that of safetensors */
};
/*
 * As with snprintf, *length is that of the whole text, and the buffer gets as much as fits before a zero byte.
 * With a capacity of zero it may be NULL, and so may length.
 */
ferry_status ferry_get_text(ferry_handle handle, int32_t which, char *buffer, int64_t capacity, int64_t *length);

/* ---- Waiting ---- */

/* Every duration is in nanoseconds. A timeout of zero polls. */
#define FERRY_FOREVER ((int64_t)-1)
#define FERRY_SECOND ((int64_t)1000000000)

/*
 * Waits for a request's transfer or a task, and returns its result; for a share to end, and returns FERRY_OK; or for
 * a peer to leave, and returns why. After FERRY_PENDING a transfer goes on. After any other result, its memory is yours.
 * A peer that was lost comes back if the same process can be reached again, and can then be waited for anew.
 */
ferry_status ferry_wait(ferry_handle handle, int64_t timeout);

/* Ends a request's transfer or a task, and returns once it has ended. Its result is FERRY_CANCELLED, unless it had one. */
ferry_status ferry_cancel(ferry_handle handle);

/*
 * A task is a call that is waiting on the network. This waits for it, cancels it if it times out, and closes
 * it. The handle that it has made goes to *result, or is closed if that is NULL.
 */
ferry_status ferry_finish(ferry_task task, int64_t timeout, ferry_handle *result);

/* A queue is for event loops. Its descriptor is readable while it has handles to take. Do not read or close that. */
ferry_status ferry_queue_new(ferry_queue *queue, int32_t *descriptor);
/* Queues the handle once, as soon as ferry_wait would not block on it. */
ferry_status ferry_queue_watch(ferry_queue queue, ferry_handle handle);
/* Takes up to capacity handles, and never waits. Some may have been closed meanwhile. */
ferry_status ferry_queue_take(ferry_queue queue, ferry_handle *handles, int64_t capacity, int64_t *count);

/* ---- Agents ---- */

/*
 * Options start with their own size, so that later releases can add fields. Zero is always the default, and NULL
 * stands for all of them: ferry_agent_options options = {.size = sizeof options};
 */
typedef struct {
	uint64_t size;
	/* Each is "FERRY_NAME=value", and takes the place of that variable of the environment. */
	const char *const *settings;
	int64_t setting_count;
	/* The silence after which a peer is lost. The default is FERRY_PEER_TIMEOUT, or else 10 seconds. */
	int64_t peer_timeout;
} ferry_agent_options;

/* Starts an agent, which serves its peers on threads of its own. With FERRY_ETCD_ENDPOINTS it claims its name there. */
ferry_status ferry_agent_new(const char *name, const ferry_agent_options *options, ferry_agent *agent);
/* The same as a task, so that the wait for etcd can be cancelled. */
ferry_status ferry_begin_agent_new(const char *name, const ferry_agent_options *options, ferry_task *task);

/*
 * Sends the log to a descriptor, which must stay open, in place of standard error. Each line is one write of at most
 * 4,096 bytes, and one that is refused is dropped and counted. Unless the level is "", it is the default of
 * FERRY_LOG_LEVEL for later agents.
 */
ferry_status ferry_log_to(int32_t descriptor, const char *level);

/* ---- Regions ---- */

enum { FERRY_READ = 1, FERRY_WRITE = 2, FERRY_CREATE = 4, FERRY_DIRECT = 8, FERRY_GDS = 16 };

/* Zeroed host memory, at FERRY_ADDRESS. Closing the region or its agent frees it. */
ferry_status ferry_alloc(ferry_agent agent, int64_t size, ferry_region *region);
/* Your memory, which must last until the region or its agent is closed. Without FERRY_WRITE it is only a source. */
ferry_status ferry_register(ferry_agent agent, void *memory, int64_t size, uint32_t access, ferry_region *region);
/* The same for the memory of an NVIDIA GPU. */
ferry_status ferry_register_cuda(ferry_agent agent, uint64_t pointer, int64_t size, uint32_t access, ferry_region *region);

typedef struct {
	const uint64_t *word;
	uint64_t value;
} ferry_condition;

/*
 * For memory that can go stale, as a tensor's does when it is given another storage. While any word differs from its
 * value, every use of the local region gives FERRY_REVOKED, a peer's too. The words must last as long as the region.
 */
ferry_status ferry_region_require(ferry_region region, const ferry_condition *conditions, int64_t count);

/*
 * Lets peers' RDMA NICs read the local region, so that its shares need no registration and are zero-copy however
 * scattered. Expose the source of a copy, before sharing it or preparing the copy. A peer that gets a readable share of
 * the region, or a write from it, holds a read-only key to ALL of it until it is closed. Without NICs this does nothing.
 */
ferry_status ferry_region_expose(ferry_region region);

/*
 * A file or a block device, with any of the five flags. A size of zero is its length. A larger one lets it grow. With
 * FERRY_GDS, local copies with GPU memory use GPUDirect Storage, or else a request's FERRY_FALLBACK says why not.
 */
ferry_status ferry_open_file(ferry_agent agent, const char *path, int64_t size, uint32_t flags, ferry_region *region);
/* Returns once the finished writes to a file are on stable storage. */
ferry_status ferry_sync(ferry_region file);
/* The same two as tasks. Cancelling one does not wait for a stalled disk. */
ferry_status ferry_begin_open_file(ferry_agent agent, const char *path, int64_t size, uint32_t flags, ferry_task *task);
ferry_status ferry_begin_sync(ferry_region file, ferry_task *task);

/* The device of a GUSLI server on this host, through the program ferry-gusli. A NULL or empty cookie is "sec=0x3". */
ferry_status ferry_open_gusli(ferry_agent agent, const char *address, const char *id, const char *cookie, uint32_t access,
			      ferry_region *region);
ferry_status ferry_begin_open_gusli(ferry_agent agent, const char *address, const char *id, const char *cookie,
				    uint32_t access, ferry_task *task);

typedef struct {
	uint64_t size;
	const char *endpoint; /* the URL of another store than Amazon's */
	int64_t part_size;    /* the bytes in each request of a large copy */
	int64_t concurrency;  /* the requests that one copy makes at once */
	int32_t virtual_hosts; /* not zero: the bucket's name goes in the endpoint's host name */
	int32_t checksums;     /* not zero: use checksums even if the AWS settings turn them off */
} ferry_bucket_options;

/* An S3 bucket, with credentials from where the AWS SDK looks. Closing it ends the copies of its objects. */
ferry_status ferry_bucket_new(const char *name, const ferry_bucket_options *options, ferry_bucket *bucket);

/* With neither of the first two, AZURE_STORAGE_CONNECTION_STRING, _ACCOUNT_URL or _ACCOUNT names the account. */
typedef struct {
	uint64_t size;
	const char *connection_string;
	const char *account_url; /* with a SAS token, or else for the identity that the Azure SDK finds */
	const char *ca_bundle;   /* a PEM file of the certificates to trust */
	int64_t part_size;
	int64_t concurrency;
	int64_t no_checksums; /* not zero: neither send checksums nor check them */
} ferry_azure_options;

/* A container of Azure Blob Storage, as a bucket whose objects are its blobs. */
ferry_status ferry_azure_container_new(const char *name, const ferry_azure_options *options, ferry_bucket *bucket);
/* The task makes a region of an object. With a size it need not exist. With -1 it must, and is asked its size. */
ferry_status ferry_open_object(ferry_agent agent, ferry_bucket bucket, const char *key, int64_t size, ferry_task *task);

/* ---- Lists ---- */

typedef struct {
	int64_t offset, size;
} ferry_range;

/* Pieces of one size, each stride bytes after the last. */
ferry_status ferry_list_strided(ferry_region region, int64_t offset, int64_t size, int64_t stride, int64_t count, ferry_list *list);
/* The whole region, cut into pieces. The last may be short. */
ferry_status ferry_list_blocks(ferry_region region, int64_t size, ferry_list *list);
/* Any pieces. Those that follow a pattern take no space. */
ferry_status ferry_list_ranges(ferry_region region, const ferry_range *ranges, int64_t count, ferry_list *list);
/* The pieces with the given indices, in that order. */
ferry_status ferry_list_pick(ferry_list from, const int64_t *indices, int64_t count, ferry_list *list);
/* Pieces start to end-1. */
ferry_status ferry_list_slice(ferry_list from, int64_t start, int64_t end, ferry_list *list);
/* The pieces of several lists, end to end. */
ferry_status ferry_list_concat(const ferry_list *lists, int64_t count, ferry_list *list);

/* ---- Shares ---- */

typedef struct {
	uint64_t size;
	const char *name; /* what peers open. The default is an unguessable token */
	int64_t ttl;      /* how long it lasts. The default is until it is closed */
	/*
	 * Not zero: a peer on this host may map the memory, if it is a GPU's or from ferry_alloc, and then copies directly.
	 * It needs FERRY_READ. That peer can see all of each allocation that the share touches, and change a GPU's, even once
	 * the share has ended. See ferry_wait_unmapped.
	 */
	int64_t mappable;
} ferry_share_options;

/* Shares a local list with peers. The access is FERRY_READ, FERRY_WRITE or both. */
ferry_status ferry_share_new(ferry_agent agent, ferry_list list, uint32_t access, const ferry_share_options *options, ferry_share *share);
/* Makes it last for ttl from now, or without expiry if that is zero. */
ferry_status ferry_share_renew(ferry_share share, int64_t ttl);
/*
 * GPU memory that has been in a mappable share may be reused once its region is closed, but freed only once no other
 * process has it mapped. This waits for that, for every closed region in a range. Give all that you will free.
 * A peer unmaps as soon as it hears of the closing, or dies. One that is frozen makes this give FERRY_PENDING.
 */
ferry_status ferry_wait_unmapped(uint64_t pointer, int64_t size, int64_t timeout);

/* ---- Peers ---- */

/* The task makes a peer. The target is a ticket, a name in etcd or, with FERRY_SECRET, a host:port. */
ferry_status ferry_connect(ferry_agent agent, const char *target, ferry_task *task);
/* *count is the number of live peers. Only if that many fit is a new handle written for each. */
ferry_status ferry_peers(ferry_agent agent, ferry_peer *peers, int64_t capacity, int64_t *count);
/* The task makes a region of the pieces of the peer's share, end to end. */
ferry_status ferry_open_share(ferry_peer peer, const char *name, ferry_task *task);
/* The same, but while there is no such share the task asks again, at most 50 ms apart, until the peer leaves. */
ferry_status ferry_await_share(ferry_peer peer, const char *name, ferry_task *task);
/* The task ends once the bytes are queued at the peer. Notifications are ordered only if each waits for the last. */
ferry_status ferry_notify(ferry_peer peer, const void *data, int64_t length, ferry_task *task);
/* Disconnects for good, even a peer that is lost at present. The handle stays open, and gives FERRY_CLOSED. */
ferry_status ferry_disconnect(ferry_peer peer);

/* Both inboxes together give their messages in the order of arrival. */
enum { FERRY_NOTIFICATION_INBOX = 1, FERRY_EVENT_INBOX = 2, FERRY_BOTH_INBOXES = 3 };
enum { FERRY_NOTIFICATION = 0, FERRY_PEER_JOINED = 1, FERRY_PEER_LEFT = 2, FERRY_COPY_FAILED = 3 }; /* FERRY_KIND */

/* Takes the oldest message of an inbox, or gives FERRY_PENDING. Unless peer is NULL, it gets a new handle. */
ferry_status ferry_receive(ferry_agent agent, int32_t inbox, int64_t timeout, ferry_message *message, ferry_peer *peer);
/* The task ends once the inbox has a message. It takes none, so cancelling it loses none. */
ferry_status ferry_expect(ferry_agent agent, int32_t inbox, ferry_task *task);

/* ---- Copies ---- */

enum { FERRY_AFTER_STREAM = 1, FERRY_AFTER_EVENT = 2 };

typedef struct {
	uint64_t size;
	/* Unless it is NULL, this goes to the remote side once every byte is in place. */
	const void *notify;
	int64_t notify_length;
	/* With a FERRY_AFTER_ kind, the transfer waits for the work now queued on a CUstream, or for a CUevent. */
	int64_t after_kind;
	uint64_t after;
	ferry_region after_region; /* GPU memory on the device of that stream */
} ferry_copy_options;

/*
 * Copies src to dst, which hold the same number of bytes, and of which at most one is remote. Success means that
 * every byte is in place. Whatever the result, FERRY_TIMEOUT too, the local memory is no longer touched.
 */
ferry_status ferry_copy(ferry_agent agent, ferry_list dst, ferry_list src, const ferry_copy_options *options, int64_t timeout);
/* Checks a copy, and returns it to be started any number of times. */
ferry_status ferry_prepare(ferry_agent agent, ferry_list dst, ferry_list src, ferry_request *request);
/* Starts a transfer. A large one goes on in the background. */
ferry_status ferry_start(ferry_request request, const ferry_copy_options *options);

/* ---- Transfers that a kernel starts: see ferry_kernel.h ---- */

/* What the kernels of one ring call a region, a request or a signal. None is zero. */
typedef uint32_t ferry_kernel_handle;

enum { FERRY_NO_DEVICE = -1 };

typedef struct {
	uint64_t size;
	int64_t device; /* the ordinal of the GPU whose kernels use it, or FERRY_NO_DEVICE for CPU threads */
	int64_t slots;  /* how many commands may be under way. The default is 1,024, and the most is 65,536 */
	int64_t spin;   /* how long the proxy polls after its latest work, before it sleeps between polls. The default is 2 ms */
} ferry_ring_options;

/*
 * Makes a ring, and starts its proxy. Kernels take its FERRY_ADDRESS. Closing it stops it, waits for all the kernels that
 * have been launched on its GPU, and frees it. CPU threads must be joined first.
 */
ferry_status ferry_ring_new(ferry_agent agent, const ferry_ring_options *options, ferry_ring *ring);
/* The region is the agent's own or a peer's. */
ferry_status ferry_ring_add_region(ferry_ring ring, ferry_region region, ferry_kernel_handle *handle);
/* Nobody else may start the request meanwhile. Each transfer has the options' notification. They cannot have an after_kind. */
ferry_status ferry_ring_add_request(ferry_ring ring, ferry_request request, const ferry_copy_options *options, ferry_kernel_handle *handle);
/* Takes back the ferry_kernel_handle of a region or a request. Commands that are under way go on. */
ferry_status ferry_ring_remove(ferry_ring ring, uint32_t handle);
/* A counter that this ring's kernels wait on, and that one ring of the peer's raises. It ends if the peer is lost. */
ferry_status ferry_ring_new_signal(ferry_ring ring, const char *name, ferry_peer from, ferry_kernel_handle *handle);
/* The task waits until the peer has made the signal. It makes a handle whose FERRY_KERNEL_HANDLE lasts as long as the ring. */
ferry_status ferry_ring_open_signal(ferry_ring ring, ferry_peer peer, const char *name, ferry_task *task);
/* Gives the first failure of a command or a signal, so that ferry_error describes it. */
ferry_status ferry_ring_check(ferry_ring ring);
/* Cancels its commands and ends its signals. From then on kernels get FERRY_CLOSED. */
ferry_status ferry_ring_stop(ferry_ring ring);

/* ---- Groups ---- */

typedef struct {
	uint64_t size;
	/* With no ranks, both come from the launcher: ferry run, torchrun, mpirun or srun. */
	int64_t rank, ranks;
	/* A host:port of rank 0's, the absolute path of a socket, or a name in etcd. The default is FERRY_ROOT, or the launcher's. */
	const char *root;
	int64_t timeout; /* how late the last rank may be. The default is a minute */
	/* As for an agent. The ranks know each other by FERRY_SECRET, unless the launcher or etcd gives them one. */
	const char *const *settings;
	int64_t setting_count;
	int64_t peer_timeout;
} ferry_group_options;

/* The task makes a group once every rank is connected to every other. If one fails or is late, all fail and name it. */
ferry_status ferry_group_join(const ferry_group_options *options, ferry_task *task);

/*
 * The rest take host memory that need not be registered. It belongs to the task until that has ended, as it has once
 * ferry_finish, ferry_cancel or ferry_close returns for it. When a rank dies, every task gives FERRY_PEER_LOST.
 *
 * Every rank makes the same collectives in the same order. While one is under way, another gives FERRY_ACTIVE. One that
 * is cancelled or times out breaks the group. Counts are of elements, and dst may overlap src.
 */
enum { /* types */
	FERRY_INT8 = 1, FERRY_INT16 = 2, FERRY_INT32 = 3, FERRY_INT64 = 4,
	FERRY_UINT8 = 5, FERRY_UINT16 = 6, FERRY_UINT32 = 7, FERRY_UINT64 = 8,
	FERRY_FLOAT16 = 9, FERRY_BFLOAT16 = 10, FERRY_FLOAT32 = 11, FERRY_FLOAT64 = 12
};
enum { FERRY_SUM = 1, FERRY_PRODUCT = 2, FERRY_MIN = 3, FERRY_MAX = 4 };

ferry_status ferry_group_barrier(ferry_group group, ferry_task *task);
/* Copies the root's data to every other rank's. */
ferry_status ferry_group_broadcast(ferry_group group, void *data, int64_t count, int32_t type, int32_t root, ferry_task *task);
/* Fills dst exactly with every rank's src, end to end. counts has each rank's count, or is NULL if they are equal. */
ferry_status ferry_group_allgather(ferry_group group, void *dst, int64_t capacity, const void *src, int64_t count, int32_t type, const int64_t *counts, ferry_task *task);
/* Every rank gets the same bits. Integers wrap. */
ferry_status ferry_group_allreduce(ferry_group group, void *dst, const void *src, int64_t count, int32_t type, int32_t op, ferry_task *task);

/*
 * Messages are bytes, and match as MPI's do, in the order of these calls. Tags run from 0 to INT32_MAX. Each task makes
 * an envelope. A send of over 32 KiB waits for its receive. A message that does not fit is dropped, with FERRY_RANGE.
 */
enum { FERRY_ANY = -1 }; /* the source or the tag of a receive or a probe */

ferry_status ferry_group_send(ferry_group group, int32_t to, int32_t tag, const void *data, int64_t size, ferry_task *task);
ferry_status ferry_group_receive(ferry_group group, int32_t from, int32_t tag, void *data, int64_t capacity, ferry_task *task);
/* The same for a local list of any agent's, which may be scattered. A send from a GPU or a file waits for its receive. */
ferry_status ferry_group_send_list(ferry_group group, int32_t to, int32_t tag, ferry_list list, ferry_task *task);
ferry_status ferry_group_receive_list(ferry_group group, int32_t from, int32_t tag, ferry_list list, ferry_task *task);
/* Waits for a message that a receive would match, and leaves it there. */
ferry_status ferry_group_probe(ferry_group group, int32_t from, int32_t tag, ferry_task *task);

/* ---- Weights ---- */

/* A box of a tensor, and where it lies. Each array has a number for each dimension. */
typedef struct {
	const char *name;
	const char *dtype; /* as PyTorch or safetensors names it: "bfloat16" or "BF16" */
	int64_t dimensions;
	const int64_t *shape;          /* of the whole tensor */
	const int64_t *start, *extent; /* of the box. NULL is from the tensor's start, and to its end */
	ferry_region region;
	int64_t offset;         /* of the box's first element in the region, in bytes */
	const int64_t *strides; /* in elements. NULL is row-major */
} ferry_shard;

/*
 * One rank's part of the tensors, which is checked when it is used. A fused tensor is several shards of one region,
 * and tied ones have the same place. What was made from a model does not need its handle, but needs its regions.
 */
ferry_status ferry_model_new(const ferry_shard *shards, int64_t count, ferry_model *model);
/*
 * The task makes a model of safetensors files. The location is a path or an s3:// or az:// URL, of a file, an index or a
 * directory. With in_memory they are read now, once, as suits publishing from a bucket. Closing the model closes them.
 */
ferry_status ferry_open_safetensors(ferry_agent agent, const char *location, int32_t in_memory, const ferry_bucket_options *options, ferry_task *task);
/* For a model of files: a report as from ferry_describe, and a task that fills another model's shards from them. */
ferry_status ferry_describe_files(ferry_model files, ferry_report *report);
ferry_status ferry_load_files(ferry_model into, ferry_model files, ferry_task *task);

typedef struct {
	uint64_t size;
	/*
	 * Where to look for any other member, besides among the agent's peers. Each is as the target of ferry_connect.
	 * With none, an agent that uses etcd tries every agent there.
	 */
	const char *const *seeds;
	int64_t seed_count;
	int64_t rank, ranks; /* publisher. The default is 0 of 1 */
	/* Publisher: the names of tensors that never change. They are neither hashed nor sent again. */
	const char *const *frozen;
	int64_t frozen_count;
	int32_t hash_stores; /* publisher. Not zero: look for changes in GPUs and files too, and not only in host memory */
	int32_t second_copy; /* subscriber. Not zero: a version lands in host memory, and goes to the tensors once whole */
	int64_t mappable;    /* as for a share */
} ferry_weights_options;

/* One rank of a trainer. An agent has at most one publisher or subscriber of a name. */
ferry_status ferry_publisher_new(ferry_agent agent, const char *name, ferry_model model, const ferry_weights_options *options, ferry_publisher *publisher);
/*
 * The task makes a version, and waits for no peer. The tensors must not change until that is closed, which takes them
 * back at once. Every rank gives the same step, greater than the last. A GPU's work on them must have ended.
 */
ferry_status ferry_publish(ferry_publisher publisher, int64_t step, ferry_task *task);
/*
 * The task makes a report once every subscriber has the version or has failed, and there have been at_least that many.
 * Each is an entry, with its FERRY_NAME and its FERRY_CAUSE, which is FERRY_OK if it has the version.
 */
ferry_status ferry_await_subscribers(ferry_version version, int64_t at_least, ferry_task *task);

/* The task makes a report with an entry for each published tensor: its FERRY_NAME, FERRY_DTYPE and shape. */
ferry_status ferry_describe(ferry_agent agent, const char *name, const ferry_weights_options *options, ferry_task *task);
/* The task makes a subscriber, which fills the model's tensors and passes their bytes on to others. */
ferry_status ferry_subscriber_new(ferry_agent agent, const char *name, ferry_model model, const ferry_weights_options *options, ferry_task *task);

enum { FERRY_NEWER = -1 };

/*
 * The task puts a version of at least that step in the tensors, or with FERRY_NEWER one after that which they hold. Its
 * report has FERRY_STEP, FERRY_MOVED and FERRY_FALLBACK. Once it has ended they are no longer written to. After
 * FERRY_TORN, which takes the place of any other status, the next update fetches only what is missing.
 */
ferry_status ferry_update(ferry_subscriber subscriber, int64_t step, ferry_task *task);
/* The task makes a report of a newer version's step, and leaves the tensors alone. It fills a second copy. */
ferry_status ferry_await_version(ferry_subscriber subscriber, ferry_task *task);
/* Comes before anything else changes the tensors. They are not passed on until an update has filled them again. */
ferry_status ferry_invalidate(ferry_subscriber subscriber);

ferry_status ferry_report_entry(ferry_report report, int64_t index, ferry_entry *entry);
/* Writes as many lengths as fit. */
ferry_status ferry_entry_shape(ferry_entry entry, int64_t *shape, int64_t capacity, int64_t *dimensions);

#ifdef __cplusplus
}
#endif

#endif
