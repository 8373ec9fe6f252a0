/* The classifier's maps and variables. classify.h explains how they work together. */
#pragma once

#include "kernel.h"
#include "rules.h"

#define CLS_THREADS 131072	/* past this many, threads are classified but cause no relation */
#define CLS_EPOCHS 4096
#define CLS_TEXT 2048
#define CLS_NESTING 4		/* classifications that can interrupt each other on one CPU */
#define PID_BITS 22

union comm {
	char text[TASK_COMM_LEN];
	u64 words[2];
};

/* Whose counts a thread's marks are added to. */
enum holder { OWN_PROCESS, PARENT, GRANDPARENT, NR_HOLDERS };

struct cls_thread {
	union comm comm;	/* the kernel's own copy changes only after the rename hook has run */
	union comm former;	/* what that copy may therefore still say */
	u64 holders[NR_HOLDERS];/* process keys; each is written once */
	u64 given[2];		/* by bank: MAX_MARKS bits for each holder */
	bool inherited, gone;
};

struct cls_process {
	s32 marks[2][MAX_MARKS]; /* by bank: how many threads give it each */
};

struct cls_cgroup_key {
	u64 id, serial;
};

struct cls_cgroup {
	u64 matches[MAX_CGROUP_PATTERNS / 64];
};

/* Offsets into cls_work.text. */
enum { COMM_TEXT = 0, PROCESS_TEXT = TASK_COMM_LEN, PATH_TEXT = 2 * TASK_COMM_LEN };

/*
 * One classification's variables. They would not fit on the stack, and since the verifier does
 * not follow values in a map, it checks each loop over them in a pass or two.
 */
struct cls_work {
	u32 busy, slot;
	u32 bank;
	struct rule_bank rules;
	u64 task, cgroup;
	u32 uid, facts;
	u32 test, marks, class, rule;
	struct {
		u32 pattern, text;		/* the next byte of each */
		u32 star_pattern, star_text;	/* where to try again after a mismatch */
		u32 deep_pattern, deep_text;
		u32 separator, matched;
	} glob;
	u32 path_end;
	struct cls_cgroup found;
	union {
		u8 text[CLS_TEXT + 256]; /* room for a whole cgroup name at any offset */
		union comm names[2];
	};
};

#define CLS_MAP(name, kind, key_type, value_type, entries, flags)	\
	struct {							\
		__uint(type, BPF_MAP_TYPE_##kind);			\
		__type(key, key_type);					\
		__type(value, value_type);				\
		__uint(max_entries, entries);				\
		__uint(map_flags, flags);				\
	} name SEC(".maps")

CLS_MAP(cls_banks, ARRAY, u32, struct rule_bank, 2, 0);
CLS_MAP(cls_graphs, ARRAY, u32, struct rule_graph, 2, 0);
CLS_MAP(cls_work, PERCPU_ARRAY, u32, struct cls_work, CLS_NESTING, 0);
CLS_MAP(cls_cgroups, LRU_HASH, struct cls_cgroup_key, struct cls_cgroup, 4096, 0);
/* By the task's address: task storage is out of reach for a relative found through a list. */
CLS_MAP(cls_threads, HASH, u64, struct cls_thread, CLS_THREADS, BPF_F_NO_PREALLOC);
CLS_MAP(cls_processes, HASH, u64, struct cls_process, CLS_THREADS / 4, BPF_F_NO_PREALLOC);

u32 generation;			/* bank `generation & 1` is in force; 0 before any is */
u32 cls_lineage_epoch;		/* moves when the marks of some process's ancestors change */
u32 cls_epochs[CLS_EPOCHS];	/* by pid: moves when that process must be classified again */

/* Python reads these types from the object's BTF, which holds only what a variable refers to. */
struct {
	enum classifier_limits limits;
	enum rule_codes codes;
	enum fact fact;
	enum wildcard wildcard;
	struct seen_thread seen;
} cls_types;

static __always_inline u32 *epoch_of(u32 pid)
{
	return &cls_epochs[pid % CLS_EPOCHS];
}

static __always_inline void invalidate_process(u32 pid)
{
	__sync_fetch_and_add(epoch_of(pid), 1);
}

static __always_inline struct rule_bank *rule_bank(u32 bank)
{
	return bpf_map_lookup_elem(&cls_banks, &bank);
}

static __always_inline struct cls_thread *thread_record(u64 task)
{
	return bpf_map_lookup_elem(&cls_threads, &task);
}

static __always_inline struct cls_work *claim_work(void)
{
	for (u32 depth = 0; depth < CLS_NESTING; depth++) {
		u32 key = depth;
		struct cls_work *work = bpf_map_lookup_elem(&cls_work, &key);

		if (work && !__sync_lock_test_and_set(&work->busy, 1)) {
			work->slot = depth;
			return work;
		}
	}
	return NULL;
}

static __always_inline void release_work(struct cls_work *work)
{
	barrier();
	WRITE_ONCE(work->busy, 0);
}

/*
 * Tasks travel between the classifier's functions as plain numbers. Only so can a function be
 * global, and verified once instead of at each call, on kernels before 6.8.
 */
#define TASK(address) ((struct task_struct *)(address))

static __always_inline u64 address_of(struct task_struct *p)
{
	u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &p);
	return address;
}

static __always_inline u64 parent_of(u64 task)
{
	return (u64)PROBE_READ(TASK(task)->real_parent);
}

static __always_inline u64 leader_of(u64 task)
{
	return (u64)PROBE_READ(TASK(task)->group_leader);
}

static __always_inline u32 thread_count(u64 task)
{
	struct signal_struct *signal = PROBE_READ(TASK(task)->signal);

	return PROBE_READ(signal->nr_threads);
}

/* Its last thread has begun to exit. */
static __always_inline bool process_ended(u64 task)
{
	struct signal_struct *signal = PROBE_READ(TASK(task)->signal);

	return !PROBE_READ(signal->live.counter);
}

static __always_inline void read_comm(u64 task, union comm *comm)
{
	*comm = (union comm){};
	bpf_probe_read_kernel_str(comm, sizeof(*comm), &TASK(task)->comm);
}

static __always_inline bool same_comm(const union comm *a, const union comm *b)
{
	return !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]));
}

/* Unlike a pid, it is never used again. The low bits are the pid. */
__noinline u64 cls_process_key(u64 task)
{
	struct task_struct *leader = TASK(leader_of(task));

	return PROBE_READ(leader->start_time) << PID_BITS | PROBE_READ(leader->tgid);
}
