/*
 * These functions serve the Python package mooncake alone, and may change with it. docs/guides/from-mooncake.md says what
 * they do. A row's device is 0, and a target is another engine's "host:port". Bytes are returned as a message's FERRY_DATA.
 */
#ifndef FERRY_MOONCAKE_H
#define FERRY_MOONCAKE_H

#include "nixl.h"

typedef ferry_handle ferry_mooncake, ferry_mooncake_transfer;

/* Gives the engine. */
ferry_status ferry_mooncake_new(const char *host, const char *devices, ferry_task *task);
ferry_status ferry_mooncake_port(ferry_mooncake engine, int32_t *port);
ferry_status ferry_mooncake_register(ferry_mooncake engine, const ferry_nixl_row *rows, int64_t count);
/* The rows' lengths are ignored. */
ferry_status ferry_mooncake_unregister(ferry_mooncake engine, const ferry_nixl_row *rows, int64_t count);
/* Gives the address of the target's oldest registration, or 0, as a uint64_t. */
ferry_status ferry_mooncake_probe(ferry_mooncake engine, const char *target, ferry_task *task);
/* Starts a transfer, which ferry_wait takes. A notification that is NULL is none. */
ferry_status ferry_mooncake_submit(ferry_mooncake engine, const char *target, int32_t write, const ferry_nixl_row *local, const ferry_nixl_row *remote, int64_t count, const void *notification, int64_t length, ferry_mooncake_transfer *transfer);
/* The task fails if the target cannot be reached. */
ferry_status ferry_mooncake_await_start(ferry_mooncake_transfer transfer, ferry_task *task);
/* Gives the oldest, or FERRY_PENDING. */
ferry_status ferry_mooncake_notification(ferry_mooncake engine, ferry_message *notification);
/* Is memmove, but fails if either address is not such memory. */
ferry_status ferry_mooncake_move(uint64_t to, uint64_t from, int64_t length);

#endif
