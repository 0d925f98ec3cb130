/* One agent shares three blocks of its pool, and another reads them. They would usually be in two processes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferry.h"

enum { BLOCK = 4096, BLOCKS = 256, WANTED = 3 };
static const int64_t timeout = 30 * FERRY_SECOND;
static const int64_t prompt[WANTED] = {7, 200, 42};

static void check(ferry_status status) {
	if (status != FERRY_OK) {
		fprintf(stderr, "%s\n", ferry_error());
		exit(1);
	}
}

static void decode(const char *ticket, const char *share) {
	static unsigned char memory[WANTED][BLOCK];
	ferry_agent agent;
	ferry_region local, remote;
	ferry_peer peer;
	ferry_list dst, src;
	ferry_task task;

	check(ferry_agent_new("decode", NULL, &agent));
	check(ferry_register(agent, memory, sizeof memory, FERRY_READ | FERRY_WRITE, &local));
	check(ferry_connect(agent, ticket, &task));
	check(ferry_finish(task, timeout, &peer));
	check(ferry_open_share(peer, share, &task));
	check(ferry_finish(task, timeout, &remote));

	check(ferry_list_blocks(local, BLOCK, &dst));
	check(ferry_list_blocks(remote, BLOCK, &src));
	ferry_copy_options options = {.size = sizeof options, .notify = "request 17", .notify_length = 10};
	check(ferry_copy(agent, dst, src, &options, timeout));

	for (int i = 0; i < WANTED * BLOCK; i++) {
		if (memory[i / BLOCK][i % BLOCK] != prompt[i / BLOCK]) {
			fprintf(stderr, "byte %d is wrong\n", i);
			exit(1);
		}
	}
	char path[16];
	check(ferry_get_text(peer, FERRY_PATH, path, sizeof path, NULL));
	printf("pulled %zu bytes by %s\n", sizeof memory, path);

	const ferry_handle all[] = {agent, local, remote, peer, dst, src}; /* in any order */
	for (size_t i = 0; i < sizeof all / sizeof *all; i++) check(ferry_close(all[i]));
}

int main(void) {
	ferry_agent agent;
	ferry_region pool;
	ferry_list blocks, picked;
	ferry_share share;
	ferry_message message;
	int64_t address;
	char ticket[4096], name[128], data[64];

	check(ferry_agent_new("prefill", NULL, &agent));
	check(ferry_alloc(agent, BLOCKS * BLOCK, &pool));
	check(ferry_get_number(pool, FERRY_ADDRESS, &address));
	for (int i = 0; i < BLOCKS; i++) memset((char *)address + i * BLOCK, i, BLOCK);

	check(ferry_list_blocks(pool, BLOCK, &blocks));
	check(ferry_list_pick(blocks, prompt, WANTED, &picked));
	ferry_share_options options = {.size = sizeof options, .ttl = timeout};
	check(ferry_share_new(agent, picked, FERRY_READ, &options, &share));
	check(ferry_get_text(agent, FERRY_TICKET, ticket, sizeof ticket, NULL));
	check(ferry_get_text(share, FERRY_NAME, name, sizeof name, NULL));

	decode(ticket, name);

	check(ferry_receive(agent, FERRY_NOTIFICATION_INBOX, timeout, &message, NULL));
	check(ferry_get_text(message, FERRY_DATA, data, sizeof data, NULL));
	printf("the peer is done with %s\n", data);

	const ferry_handle all[] = {message, share, picked, blocks, pool, agent};
	for (size_t i = 0; i < sizeof all / sizeof *all; i++) check(ferry_close(all[i]));
	return 0;
}
