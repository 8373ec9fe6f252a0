/* What why.bpf.c measures. pyctl/why/trace.py reads these layouts and names from the BTF. */
#pragma once

#include "kernel.h"

enum role {
	ROLE_TRAINER,
	ROLE_AUTOGRAD,
	ROLE_FEEDER, /* hands over input from within the trainer's process, as pt_data_pin does */
	ROLE_SIBLING, /* any other thread of that process */
	ROLE_WORKER, /* a thread of a process that prepares input */
	ROLE_CHILD, /* a thread of any other descendant */
};

/* Where a thread's time goes. From PART_GIL on, these are sleeps, told apart by what ends them. */
enum part {
	PART_RUNNING,
	PART_QUEUED,
	PART_GIL,
	PART_INPUT,
	PART_DISK,
	PART_SIBLING,
	PART_TIMER,
	PART_INTERRUPT,
	PART_PROCESS,
	PART_UNFINISHED,
	PARTS,
};

/* Who had the CPU while a thread was queued for it. */
enum holder {
	HOLDER_NOBODY,
	HOLDER_NEIGHBOUR,
	HOLDER_JOB,
	HOLDER_GIL_RIVAL, /* a thread of the same process that has competed for the GIL */
	HOLDERS,
};

enum state { RUNNING, QUEUED, ASLEEP, RUNNING_OR_QUEUED };

/* A process to watch, as the reader found it. */
struct seed {
	u32 rank; /* the pid of the trainer's process */
	u32 trainer;
	u64 runtime_start; /* where _PyRuntime lies, which holds the GIL */
	u64 runtime_end;
};

struct totals {
	u64 ns[PARTS];
	u64 held_ns[HOLDERS];
	u64 pinning_ns;
	u64 threads;
};

struct thread {
	struct totals totals;
	struct seed seed;
	u64 since; /* when `state` began */
	u64 woken_at;
	u64 timed_out_ns; /* long sleeps that a time-out ended, until we learn what they awaited */
	u64 seeded_runtime;
	u64 pinning_since;
	u64 queued_before_pinning;
	int syscall; /* that it sleeps in */
	int timed_out_syscall;
	u32 pid;
	u32 tid;
	u8 role;
	u8 state;
	u8 reason; /* the part that its latest sleep belongs to */
	bool awaited; /* it has ended a sleep of the trainer or of an autograd thread */
	bool wants_gil;
	char comm[TASK_COMM_LEN];
};

/* Threads that end are added up, since nn.DataParallel starts new ones for every step. */
struct ended_key {
	u32 rank;
	u8 role;
	bool leader;
	bool awaited;
	bool wants_gil;
	char comm[TASK_COMM_LEN];
};

struct holder_key {
	u64 cgroup;
	u32 rank;
	u16 waiter; /* enum role */
	u16 holder;
	char comm[TASK_COMM_LEN];
};

struct pinning_key {
	u32 rank;
	u32 slice;
};

struct pinning {
	u64 calls;
	u64 ns;
};

#define HASH(name, entries, key_type, value_type)	\
	struct {					\
		__uint(type, BPF_MAP_TYPE_HASH);	\
		__uint(max_entries, entries);		\
		__type(key, key_type);			\
		__type(value, value_type);		\
	} name SEC(".maps")

HASH(seeds, 4096, u32, struct seed); /* by pid, as the reader sees it */
HASH(threads, 16384, u32, struct thread); /* by the kernel's own thread id */
HASH(ended, 1024, struct ended_key, struct totals);
HASH(holders, 8192, struct holder_key, u64);
HASH(pinnings, 4096, struct pinning_key, struct pinning);

u64 started_at;
u64 stopped_at;
u64 dropped; /* threads and samples for which a map had no room */

const enum role *keep_role_in_btf;
const enum part *keep_part_in_btf;
const enum holder *keep_holder_in_btf;

static __always_inline void *find_or_add(void *map, const void *key)
{
	static const struct totals zeroes; /* the largest of the values */
	void *value = bpf_map_lookup_elem(map, key);

	if (value)
		return value;
	bpf_map_update_elem(map, key, &zeroes, BPF_NOEXIST);
	value = bpf_map_lookup_elem(map, key);
	if (!value)
		__sync_fetch_and_add(&dropped, 1);
	return value;
}

static __always_inline struct thread *watched(struct task_struct *p)
{
	u32 tid = p->pid;

	return stopped_at ? NULL : bpf_map_lookup_elem(&threads, &tid);
}

static __always_inline bool is_critical(struct thread *thread)
{
	return thread->role <= ROLE_AUTOGRAD;
}

static __always_inline bool in_trainers_process(struct thread *thread)
{
	return thread->role <= ROLE_SIBLING;
}
