/*
 * Threads that do as puppets.py tells them. A thread that gets SIGUSR1 reads one order from
 * standard input, carries it out, and writes a tid to standard output.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct order {
	char verb;
	char text[255];
};

static sigset_t summons;

static void answer(void)
{
	int tid = gettid();

	if (write(1, &tid, sizeof(tid)) != sizeof(tid))
		_exit(1);
}

/* Takes the name, drops it, and forks a child that takes it too. */
static void storm(const char *name)
{
	for (;;) {
		pid_t child;

		prctl(PR_SET_NAME, name);
		prctl(PR_SET_NAME, "storm");
		if (!(child = fork()))
			_exit(prctl(PR_SET_NAME, name));
		waitpid(child, NULL, 0);
	}
}

static void *serve(void *unused)
{
	struct order order;
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	answer();
	for (;;) {
		while (sigwaitinfo(&summons, NULL) < 0)
			;
		if (read(0, &order, sizeof(order)) != sizeof(order))
			_exit(1);
		switch (order.verb) {
		case 'n':
			prctl(PR_SET_NAME, order.text);
			break;
		case 'u': /* this thread alone, and it stays able to change again */
			syscall(SYS_setresuid, atoi(order.text), -1, -1);
			usleep(1000);
			break;
		case 't':
			if (pthread_create(&thread, &small, serve, NULL))
				_exit(1);
			continue; /* the newcomer answers */
		case 'f':
			if (fork())
				continue; /* the newcomer answers */
			break;
		case 'x':
			execl(order.text, order.text, NULL);
			_exit(1);
		case 'q':
			answer();
			syscall(SYS_exit, 0);
			break;
		case 'w':
			for (answer();;)
				usleep(atoi(order.text));
		case 's':
			answer();
			storm(order.text);
		}
		answer();
	}
	return unused;
}

int main(int argc, char **argv)
{
	sigaddset(&summons, SIGUSR1);
	sigprocmask(SIG_BLOCK, &summons, NULL);
	signal(SIGCHLD, SIG_IGN);
	prctl(PR_SET_CHILD_SUBREAPER, argc > 1);
	serve(NULL);
}
