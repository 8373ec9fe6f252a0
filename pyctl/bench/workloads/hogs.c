/*
 * Processes that never sleep. They end with their parent, which only waits.
 *
 * usage: hogs COUNT NAME
 */
#include "workload.h"

#include <limits.h>

int main(int argc, char **argv)
{
	int count = argc == 3 ? atoi(argv[1]) : 0, gate[2];
	char byte;

	if (count < 1)
		usage("hogs COUNT NAME");
	/* Early hogs wait at the gate, or they would slow the forking of the rest. */
	if (pipe(gate))
		die("pipe");
	while (count--) {
		if (fork_tied() == 0) {
			prctl(PR_SET_NAME, argv[2]);
			close(gate[1]);
			while (read(gate[0], &byte, 1) == 0)
				burn(LONG_MAX);
			die("read");
		}
	}
	dprintf(STDOUT_FILENO, "started\n");
	close(gate[1]);
	pause();
}
