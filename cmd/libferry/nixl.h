/*
 * These functions serve the Python package nixl alone, and may change with it. docs/guides/from-nixl.md says what they do.
 * Bytes are returned as a message's FERRY_DATA.
 */
#ifndef FERRY_NIXL_H
#define FERRY_NIXL_H

#include "ferry.h"

typedef ferry_handle ferry_nixl;
typedef struct {
	uint64_t address, length, device;
} ferry_nixl_row; /* the type that goes with rows is NIXL's number for their memory */
typedef struct {
	uint64_t address, length, device, stride, count;
} ferry_nixl_strided_row;

/* Gives the agent. The backend is NIXL's name for the first one. A listen_port of -1 is none. */
ferry_status ferry_nixl_new(const char *name, const char *backend, int32_t networked, int32_t listen_port, ferry_task *task);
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
/* No backends is all that have a row. Even if it fails, it sets gone to 1 for each row that is now registered with none. */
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
/* Picks pieces that must pair up, where NULL is all of them, and gives their bytes in all. */
ferry_status ferry_nixl_prepare(ferry_nixl agent, ferry_list dst, const int64_t *dst_indices, ferry_list src, const int64_t *src_indices, int64_t count, int64_t *size, ferry_request *request);
/* This is ferry_wait, but a write that the peer has refused in part is pending until its other chunks can no longer arrive. */
ferry_status ferry_nixl_wait(ferry_request request, int64_t timeout);
/* Gives FERRY_PENDING, and has sent nothing, if the outbox stays full for the timeout. */
ferry_status ferry_nixl_notify(ferry_nixl agent, const char *name, const void *data, int64_t length, int64_t timeout);
/* Takes them all, or gives zero. Each is the lengths of its sender's name and its bytes, as two uint32_t, and then those. */
ferry_status ferry_nixl_notifications(ferry_nixl agent, ferry_message *notifications);
/* These three do not wait. The address is a host:port, or "" for the directory. */
ferry_status ferry_nixl_send(ferry_nixl agent, const char *address, const char *label, const void *metadata, int64_t length);
ferry_status ferry_nixl_fetch(ferry_nixl agent, const char *name, const char *address, const char *label);
ferry_status ferry_nixl_withdraw(ferry_nixl agent, const char *address);

#endif
