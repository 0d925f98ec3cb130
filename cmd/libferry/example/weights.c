/* A trainer publishes a matrix, and a server takes two of its columns. Each would be a process of its own. */
#include <stdio.h>
#include <stdlib.h>

#include "ferry.h"

static void check(ferry_status status) {
	if (status == FERRY_OK) return;
	fprintf(stderr, "%s\n", ferry_error());
	exit(1);
}

static ferry_handle finish(ferry_task task) {
	ferry_handle made;
	check(ferry_finish(task, 30 * FERRY_SECOND, &made));
	return made;
}

int main(void) {
	static float matrix[2][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}}, columns[2][2];
	const int64_t shape[] = {2, 4}, start[] = {0, 1}, extent[] = {2, 2};
	ferry_shard whole = {.name = "w", .dtype = "float32", .dimensions = 2, .shape = shape}, part = whole;
	ferry_agent trainer, server;
	ferry_model published, wanted;
	ferry_publisher publisher;
	ferry_task task;

	check(ferry_agent_new("trainer", NULL, &trainer));
	check(ferry_register(trainer, matrix, sizeof matrix, FERRY_READ, &whole.region));
	check(ferry_model_new(&whole, 1, &published));
	check(ferry_publisher_new(trainer, "policy", published, NULL, &publisher));

	char ticket[1024];
	const char *seeds[] = {ticket};
	ferry_weights_options options = {.size = sizeof options, .seeds = seeds, .seed_count = 1};
	check(ferry_get_text(trainer, FERRY_TICKET, ticket, sizeof ticket, NULL));
	check(ferry_agent_new("server", NULL, &server));
	check(ferry_register(server, columns, sizeof columns, FERRY_READ | FERRY_WRITE, &part.region));
	part.start = start;
	part.extent = extent;
	check(ferry_model_new(&part, 1, &wanted));
	check(ferry_subscriber_new(server, "policy", wanted, &options, &task));
	ferry_subscriber subscriber = finish(task);

	check(ferry_publish(publisher, 7, &task));
	ferry_version version = finish(task);
	check(ferry_update(subscriber, FERRY_NEWER, &task));
	ferry_report update = finish(task);
	check(ferry_await_subscribers(version, 1, &task));
	ferry_report report = finish(task);
	check(ferry_close(version)); /* the matrix is the trainer's again */

	char name[64];
	int64_t step;
	ferry_entry entry;
	check(ferry_get_number(update, FERRY_STEP, &step));
	check(ferry_report_entry(report, 0, &entry));
	check(ferry_get_text(entry, FERRY_NAME, name, sizeof name, NULL));
	printf("%s has step %d: %g %g %g %g\n", name, (int)step, columns[0][0], columns[0][1], columns[1][0], columns[1][1]);

	const ferry_handle handles[] = {
		entry, report, update, subscriber, publisher, wanted, published, part.region, whole.region, server, trainer,
	};
	for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) check(ferry_close(handles[i]));
	return 0;
}
