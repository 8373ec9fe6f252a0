/*
 * A launch-bound training job, reduced to its scheduling pattern.
 *
 * Each rank is a process. Its trainer_main thread takes a batch, runs the forward pass as
 * short CPU bursts that each end in a wait for the device, hands over to pt_autograd_0 for
 * the backward pass, then meets the other ranks at a barrier. pt_data_worker processes fill
 * a bounded queue of batches. With --spin 1 a rank busy-waits for the device as CUDA does,
 * beside a thread that polls and yields as NCCL's does.
 *
 * Work is a count of iterations, never a duration, so time off the CPU makes a step slower.
 * `trainsim --calibrate` prints the iterations per microsecond to pass as --rate.
 * The job runs until it is killed, and prints CLOCK_MONOTONIC in ns at the end of each step.
 */
#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { PREFETCH = 2, LOGGER_PAUSE_US = 10000 };

static double rate, ranks, workers, launches, burst_us, device_us, batch_us, gil_us, spin;

static struct shared {
	pthread_barrier_t all_reduce;
	struct queue {
		sem_t ready, room;
	} queues[];
} *shared;

static sem_t backward_start, backward_done;
static pthread_mutex_t gil = PTHREAD_MUTEX_INITIALIZER;

static void work(double us)
{
	burn(us * rate);
}

static void work_under_gil(double us)
{
	pthread_mutex_lock(&gil);
	work(us);
	pthread_mutex_unlock(&gil);
}

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		;
}

static void wait_for_device(void)
{
	long long done = now_ns() + device_us * 1000;

	if (!spin)
		usleep(device_us);
	while (spin && now_ns() < done)
		work(1);
}

static void launch_kernels(void)
{
	for (int i = 0; i < launches; i++) {
		work_under_gil(burst_us);
		if (device_us)
			wait_for_device();
	}
}

static void *autograd(void *unused)
{
	prctl(PR_SET_NAME, "pt_autograd_0");
	for (;;) {
		wait_for(&backward_start);
		launch_kernels();
		sem_post(&backward_done);
	}
	return unused;
}

/* An ordinary thread of the rank that takes the lock which the critical threads need. */
static void *logger(void *unused)
{
	prctl(PR_SET_NAME, "logger");
	for (;;) {
		work_under_gil(gil_us);
		usleep(LOGGER_PAUSE_US);
	}
	return unused;
}

static void *poller(void *unused)
{
	prctl(PR_SET_NAME, "NCCL Progress 0");
	for (;;)
		sched_yield();
	return unused;
}

static void start_thread(void *(*run)(void *))
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, run, NULL)))
		die("pthread_create");
}

static void run_rank(struct queue *queue)
{
	if (gil_us)
		start_thread(logger);
	if (spin)
		start_thread(poller);
	start_thread(autograd);
	prctl(PR_SET_NAME, "trainer_main");
	for (;;) {
		wait_for(&queue->ready);
		sem_post(&queue->room);
		launch_kernels();
		sem_post(&backward_start);
		wait_for(&backward_done);
		pthread_barrier_wait(&shared->all_reduce);
		if (queue == shared->queues)
			dprintf(STDOUT_FILENO, "%lld\n", now_ns());
	}
}

static void run_worker(struct queue *queue)
{
	prctl(PR_SET_NAME, "pt_data_worker");
	for (;;) {
		wait_for(&queue->room);
		work(batch_us);
		sem_post(&queue->ready);
	}
}

/* The best of many short tries, since any one may be interrupted. */
static double calibrate(void)
{
	enum { TRIES = 200, ITERATIONS = 5000 };
	long long best = 0;

	for (int i = 0; i < TRIES; i++) {
		long long start = now_ns(), took;

		burn(ITERATIONS);
		took = now_ns() - start;
		if (took > 0 && (!best || took < best))
			best = took;
	}
	return ITERATIONS * 1e3 / best;
}

static void parse(int argc, char **argv)
{
	static const struct {
		const char *name;
		double *value;
	} options[] = {
		{ "--rate", &rate },	     { "--ranks", &ranks },	  { "--workers", &workers },
		{ "--launches", &launches }, { "--burst-us", &burst_us }, { "--device-us", &device_us },
		{ "--batch-us", &batch_us }, { "--gil-us", &gil_us },	  { "--spin", &spin },
	};
	int understood = 1;

	for (int i = 1; i + 1 < argc; i += 2)
		for (size_t n = 0; n < sizeof(options) / sizeof(*options); n++)
			if (!strcmp(argv[i], options[n].name) && (*options[n].value = atof(argv[i + 1])) >= 0)
				understood += 2;
	if (understood != argc || !rate || ranks < 1 || workers < 1)
		usage("trainsim --calibrate\n"
		      "       trainsim --rate N --ranks N --workers N [--launches N] [--burst-us N]\n"
		      "                [--device-us N] [--batch-us N] [--gil-us N] [--spin 1]");
}

int main(int argc, char **argv)
{
	pthread_barrierattr_t across_processes;

	if (argc == 2 && !strcmp(argv[1], "--calibrate"))
		return printf("%.4f\n", calibrate()) < 0;
	parse(argc, argv);
	prctl(PR_SET_TIMERSLACK, 1);
	shared = mmap(NULL, sizeof(*shared) + (size_t)ranks * sizeof(struct queue),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		die("mmap");
	pthread_barrierattr_init(&across_processes);
	pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->all_reduce, &across_processes, ranks);
	sem_init(&backward_start, 0, 0);
	sem_init(&backward_done, 0, 0);

	for (struct queue *queue = shared->queues; queue < shared->queues + (int)ranks; queue++) {
		sem_init(&queue->ready, 1, 0);
		sem_init(&queue->room, 1, workers * PREFETCH);
		for (int i = 0; i < workers; i++)
			if (fork_tied() == 0)
				run_worker(queue);
		if (fork_tied() == 0)
			run_rank(queue);
	}
	wait(NULL);
	fputs("trainsim: a rank or a worker ended\n", stderr);
	return 1;
}
