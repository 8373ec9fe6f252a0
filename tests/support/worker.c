/*
 * Processes for workers.py. Each waits until standard input closes, then spins, loops on
 * sched_yield or on a path lookup, or sleeps and works in turn. A sleeper keeps its tally in the
 * shared file.
 *
 * usage: worker FILE COUNT NAME spin | yield | lookup | SLEEP_US WORK_US
 */
#include "../../pyctl/bench/workloads/workload.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

struct tally {
	long long pid, rounds, total_ns, worst_ns, on_cpu[8];
};

static long long cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000000000LL + used.tv_nsec;
}

static void sleep_and_work(volatile struct tally *tally, long sleep_us, long work_us)
{
	prctl(PR_SET_TIMERSLACK, 1);
	for (;;) {
		long long due = now_ns() + sleep_us * 1000, late, done;

		usleep(sleep_us);
		late = now_ns() - due;
		tally->rounds++;
		tally->total_ns += late;
		if (late > tally->worst_ns)
			tally->worst_ns = late;
		tally->on_cpu[sched_getcpu() % 8]++;
		for (done = cpu_ns() + work_us * 1000; cpu_ns() < done;)
			burn(50);
	}
}

/* The kernel walks a path in one RCU read-side section, so this is nearly always in one. */
static void look_up_a_long_path(void)
{
	static char path[PATH_MAX];

	for (int i = 0; i < PATH_MAX - 2; i++)
		path[i] = "/."[i % 2];
	for (;;)
		access(path, F_OK);
}

int main(int argc, char **argv)
{
	int count = atoi(argv[2]);
	struct tally *tallies = mmap(NULL, count * sizeof(*tallies), PROT_READ | PROT_WRITE,
				     MAP_SHARED, open(argv[1], O_RDWR), 0);
	char byte;

	for (int i = 0; i < count; i++) {
		if ((tallies[i].pid = fork_tied() ?: getpid()) != getpid())
			continue;
		prctl(PR_SET_NAME, argv[3]);
		if (write(STDOUT_FILENO, ".", 1) != 1 || read(STDIN_FILENO, &byte, 1))
			die("gate");
		if (argc == 6)
			sleep_and_work(&tallies[i], atol(argv[4]), atol(argv[5]));
		if (!strcmp(argv[4], "lookup"))
			look_up_a_long_path();
		while (!strcmp(argv[4], "yield")) {
			burn(100);
			sched_yield();
		}
		burn(LONG_MAX);
	}
	while (wait(NULL) > 0)
		;
}
