/* Sums a number from every rank. Start it with a launcher: ferry run -n 4 -- ./allreduce */
#include <stdio.h>
#include <stdlib.h>

#include "ferry.h"

static void check(ferry_status status) {
	if (status == FERRY_OK) return;
	fprintf(stderr, "%s\n", ferry_error());
	exit(1);
}

int main(void) {
	ferry_task task;
	ferry_group group;
	check(ferry_group_join(NULL, &task));
	check(ferry_finish(task, FERRY_FOREVER, &group));

	int64_t rank;
	check(ferry_get_number(group, FERRY_RANK, &rank));
	double sum = (double)rank + 1;
	check(ferry_group_allreduce(group, &sum, &sum, 1, FERRY_FLOAT64, FERRY_SUM, &task));
	check(ferry_finish(task, 30 * FERRY_SECOND, NULL));
	printf("rank %d has %g\n", (int)rank, sum);

	check(ferry_close(group));
	return 0;
}
