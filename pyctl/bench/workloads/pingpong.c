/*
 * The cost of scheduling: two processes pass one byte back and forth through pipes.
 * On one CPU a round trip is two wake-ups and two context switches.
 *
 * usage: pingpong [MILLISECONDS]    prints the mean round trip in microseconds
 */
#include "workload.h"

enum { WARM_UP_TRIPS = 500, TRIPS_PER_CLOCK_READ = 100 };

static int ping[2], pong[2];

static void round_trips(int count)
{
	char byte = 0;

	while (count--)
		if (write(ping[1], &byte, 1) != 1 || read(pong[0], &byte, 1) != 1)
			die("round trip");
}

static void echo(void)
{
	char byte;

	close(ping[1]);
	while (read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1)
		;
	exit(0);
}

int main(int argc, char **argv)
{
	double duration_ms = argc > 1 ? atof(argv[1]) : 200;
	long long start, elapsed, trips = 0;

	if (argc > 2 || !(duration_ms > 0))
		usage("pingpong [MILLISECONDS]");
	if (pipe(ping) || pipe(pong))
		die("pipe");
	if (fork_tied() == 0)
		echo();
	close(pong[1]);

	round_trips(WARM_UP_TRIPS);
	start = now_ns();
	do {
		round_trips(TRIPS_PER_CLOCK_READ);
		trips += TRIPS_PER_CLOCK_READ;
		elapsed = now_ns() - start;
	} while (elapsed < duration_ms * 1e6);
	printf("%.4f\n", elapsed / 1e3 / trips);
	return 0;
}
