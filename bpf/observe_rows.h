/* The observer's table: a histogram of waits and the CPU time for each label and window. */
#pragma once

#include "classify.h"
#include "pidns.h"

#define MAX_ROWS 16384
#define BUCKETS 256 /* as in histogram.py */

/* What tells rows apart, besides the class. */
const volatile bool by_thread;
const volatile bool by_comm;
const volatile bool by_cgroup;

u16 window;
u64 dropped;

/* Whom a row is about. What does not tell rows apart stays zero. */
struct label {
	u32 id; /* the thread; for a whole class the CPU, so that CPUs do not share a row */
	u8 class_index;
	u8 generation; /* of the rules that gave the class */
	u64 cgroup;
	union comm comm;
};

struct row {
	struct label label;
	u32 pid;
	u64 wait_ns;
	u64 max_wait_ns;
	u64 cpu_ns;
	u32 buckets[BUCKETS];
};

struct turn {
	struct label label;
	u64 key; /* of its row */
	u64 since; /* 0 if the CPU idles or runs a thread that is not observed */
	u64 wait_ns; /* 0 if there is none to record */
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_ROWS);
	__type(key, u64);
	__type(value, struct row);
} rows SEC(".maps");

const struct row empty_row = {};

/* Eight buckets to each power of two, in ticks of 1/32 us. histogram.py has the inverse. */
static __always_inline u64 bucket_of(u64 ns)
{
	u64 ticks = ns * 4 / 125, octave = 0;

#pragma unroll
	for (int shift = 16; shift; shift /= 2)
		if (ticks >= 8 << shift) {
			ticks >>= shift;
			octave += shift;
			barrier_var(octave); /* keeps the branch, which takes fewer instructions */
		}
	ticks += octave * 8;
	barrier_var(ticks);
	return ticks < BUCKETS ? ticks : BUCKETS - 1;
}

static __always_inline void describe(struct label *label, struct identity *identity,
				     struct task_struct *p, bool in_full)
{
	classify(p, identity);
	label->class_index = identity->class;
	label->generation = identity->generation;
	if (by_thread || in_full)
		label->id = visible_tid(p);
	else if (!by_comm && !by_cgroup)
		label->id = bpf_get_smp_processor_id();
	if (by_cgroup)
		label->cgroup = p->cgroups->dfl_cgrp->kn->id;
	if (by_comm || in_full)
		label->comm = identity->comm;
}

static __always_inline u64 stir(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

/* 48 bits of digest above the window's number. The kernel hashes a whole label far more slowly. */
static __always_inline u64 key_of(struct label *label)
{
	u64 digest = *(u64 *)label;

	if (by_cgroup)
		digest = stir(stir(0, digest), label->cgroup);
	if (by_comm)
		digest = stir(stir(stir(0, digest), label->comm.words[0]), label->comm.words[1]);
	return digest << 16 | window;
}

static __always_inline void end_turn(struct turn *turn, struct task_struct *p, u64 now)
{
	u64 wait_ns = turn->wait_ns;
	struct row *row;

	if (!turn->since)
		return;
	row = bpf_map_lookup_elem(&rows, &turn->key);
	if (unlikely(!row)) {
		bpf_map_update_elem(&rows, &turn->key, &empty_row, BPF_NOEXIST);
		row = bpf_map_lookup_elem(&rows, &turn->key);
		if (!row) {
			__sync_fetch_and_add(&dropped, wait_ns ? 1 : 0);
			return;
		}
		row->label = turn->label;
		row->pid = visible_pid(p);
	}
	__sync_fetch_and_add(&row->cpu_ns, now - turn->since);
	if (!wait_ns)
		return;
	__sync_fetch_and_add(&row->wait_ns, wait_ns);
	__sync_fetch_and_add(&row->buckets[bucket_of(wait_ns)], 1);
	if (wait_ns > row->max_wait_ns)
		row->max_wait_ns = wait_ns;
}
