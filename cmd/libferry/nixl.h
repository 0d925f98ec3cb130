/*
 * These functions serve Ferry's Python packages alone, and may change with them. docs/guides/from-nixl.md says what they do.
 * Bytes are returned as a message's FERRY_DATA.
 */
#ifndef FERRY_NIXL_H
#define FERRY_NIXL_H

#include "ferry.h"

typedef ferry_handle ferry_nixl, ferry_nixl_transfer;
typedef struct {
	uint64_t address, length, device;
} ferry_nixl_row; /* the type that goes with rows is NIXL's number for their memory */
typedef struct {
	uint64_t address, length, device, stride, count;
} ferry_nixl_strided_row;

/* Gives the agent. The backend is NIXL's name for the first one. A listen_port of -1 is none. */
ferry_status ferry_nixl_new(const char *name, const char *backend, int32_t networked, int32_t listen_port, ferry_task *task);
/* Gives a pair in JSON: the variables of Ferry's that stand for a back end, and those of UCX's that are ignored. */
ferry_status ferry_nixl_defaults(const char *backend, ferry_message *defaults);
/* Until this, nobody can connect to an agent whose first back end is not networked. */
ferry_status ferry_nixl_listen(ferry_nixl agent, ferry_task *task);
/* Each parameter is "name=value". */
ferry_status ferry_nixl_use_bucket(ferry_nixl agent, const char *const *params, int64_t count);
/* Gives an int64_t for each object, which is -1 if it is missing. */
ferry_status ferry_nixl_object_sizes(ferry_nixl agent, const char *const *keys, int64_t count, ferry_task *task);
/*
 * Backends has a bit for each, and the low 8 are for those that are networked: only their memory is in the metadata.
 * Texts are NULL or one for each row, and conditions NULL or three. A row's words are NULL, or last until it is gone.
 */
ferry_status ferry_nixl_register(ferry_nixl agent, int32_t type, const ferry_nixl_row *rows, int64_t count, const char *const *texts, const ferry_condition *conditions, int32_t backends);
/* No backends is all that have a row. Even if it fails, it sets gone, unless NULL, to 1 for each row that now has none. */
ferry_status ferry_nixl_deregister(ferry_nixl agent, int32_t type, const ferry_nixl_row *rows, int64_t count, int32_t backends, uint8_t *gone);
/* A count of -1 is every registration. */
ferry_status ferry_nixl_metadata(ferry_nixl agent, int32_t type, const ferry_nixl_row *rows, int64_t count, ferry_message *metadata);
/* Gives its name. */
ferry_status ferry_nixl_add_remote(ferry_nixl agent, const void *metadata, int64_t length, ferry_task *task);
ferry_status ferry_nixl_remove_remote(ferry_nixl agent, const char *name);
/* Succeeds if that agent has been added, has not been lost, and has registered the rows. */
ferry_status ferry_nixl_check(ferry_nixl agent, const char *name, int32_t type, const ferry_nixl_row *rows, int64_t count);
/* An owner of "" is this agent. */
ferry_status ferry_nixl_list(ferry_nixl agent, const char *owner, int32_t type, const ferry_nixl_row *rows, int64_t count, ferry_list *list);
ferry_status ferry_nixl_strided_list(ferry_nixl agent, const char *owner, int32_t type, const ferry_nixl_strided_row *rows, int64_t count, ferry_list *list);

/* A transfer is a read from another agent's memory, but for these. */
enum { FERRY_NIXL_WRITE = 1, FERRY_NIXL_TO_SELF = 2, FERRY_NIXL_STORAGE = 4 };
/* These two make one, from pieces that must pair up. An empty message is none. */
ferry_status ferry_nixl_pick_transfer(ferry_nixl agent, uint32_t how, ferry_list local, const int64_t *local_indices, ferry_list remote, const int64_t *remote_indices, int64_t count, const void *message, int64_t length, ferry_nixl_transfer *transfer);
ferry_status ferry_nixl_resolve_transfer(ferry_nixl agent, uint32_t how, int32_t local_type, const ferry_nixl_row *local_rows, const char *owner, int32_t remote_type, const ferry_nixl_row *remote_rows, int64_t count, const void *message, int64_t length, ferry_nixl_transfer *transfer);
/* Gives FERRY_OK if it has succeeded already, and FERRY_PENDING if it has only started. An empty message is the last one. */
ferry_status ferry_nixl_post(ferry_nixl_transfer transfer, const void *message, int64_t length);
/* It may wait a little if the caller is spinning. This and the next give FERRY_INVALID before the first post. */
ferry_status ferry_nixl_poll(ferry_nixl_transfer transfer, int32_t spinning);
typedef struct {
	int64_t began; /* by CLOCK_MONOTONIC */
	int64_t post_took, took, bytes, pairs;
} ferry_nixl_telemetry;
ferry_status ferry_nixl_get_telemetry(ferry_nixl_transfer transfer, ferry_nixl_telemetry *telemetry);

/* Gives FERRY_PENDING, and has sent nothing, if the outbox stays full for the timeout. */
ferry_status ferry_nixl_notify(ferry_nixl agent, const char *name, const void *data, int64_t length, int64_t timeout);
/*
 * Takes them all, into memory that the caller frees, or gives FERRY_PENDING. Each is the lengths of its sender's name and
 * its bytes, as two uint32_t, and then those.
 */
ferry_status ferry_nixl_notifications(ferry_nixl agent, void **notifications, int64_t *length);
/* These three do not wait. The address is a host:port, or "" for the directory. */
ferry_status ferry_nixl_send(ferry_nixl agent, const char *address, const char *label, const void *metadata, int64_t length);
ferry_status ferry_nixl_fetch(ferry_nixl agent, const char *name, const char *address, const char *label);
ferry_status ferry_nixl_withdraw(ferry_nixl agent, const char *address);

#endif
