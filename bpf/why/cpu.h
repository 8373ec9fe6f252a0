/* What each CPU has been doing: who ran on it lately, and whether it serves an interrupt. */
#pragma once

#include "records.h"

#define TURNS 16

enum context { IN_TIMER = 1, IN_IRQ = 2, IN_SOFTIRQ = 4 };

struct turn {
	u64 ended_at;
	u64 cgroup;
	u32 rank; /* 0 outside the job */
	u16 holder;
	char comm[TASK_COMM_LEN];
};

struct cpu {
	struct turn turns[TURNS];
	u32 latest;
	u32 context;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu);
} cpus SEC(".maps");

static __always_inline struct cpu *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpus, &zero);
}

/* `thread` is NULL unless `p` belongs to the job. */
static __always_inline void remember_turn(struct cpu *cpu, struct task_struct *p,
					  struct thread *thread, u64 now)
{
	struct turn *turn = &cpu->turns[++cpu->latest % TURNS];

	turn->ended_at = now;
	turn->cgroup = p->cgroups->dfl_cgrp->kn->id;
	turn->rank = thread ? thread->seed.rank : 0;
	if (thread)
		turn->holder = thread->wants_gil ? HOLDER_GIL_RIVAL : HOLDER_JOB;
	else
		turn->holder = p->pid ? HOLDER_NEIGHBOUR : HOLDER_NOBODY;
	__builtin_memcpy(turn->comm, p->comm, TASK_COMM_LEN);
}

static __always_inline void charge_holder(struct thread *waiter, struct turn *turn, u64 ns)
{
	struct holder_key key = { turn->cgroup, waiter->seed.rank, waiter->role, turn->holder };
	u64 *total;

	if (key.holder == HOLDER_GIL_RIVAL &&
	    (turn->rank != waiter->seed.rank || !in_trainers_process(waiter)))
		key.holder = HOLDER_JOB;
	waiter->totals.held_ns[key.holder % HOLDERS] += ns;
	if (key.holder == HOLDER_NOBODY)
		return;
	__builtin_memcpy(key.comm, turn->comm, TASK_COMM_LEN);
	if ((total = find_or_add(&holders, &key)))
		__sync_fetch_and_add(total, ns);
}

/*
 * Shares a wait among the turns that filled it, on the CPU that the waiter now gets. The oldest
 * turn that is remembered stands for all before it.
 */
static __always_inline void charge_holders(struct cpu *cpu, struct thread *waiter, u64 since)
{
	for (u32 age = 0; age < TURNS; age++) {
		struct turn *turn = &cpu->turns[(cpu->latest - age) % TURNS];
		u64 began_at = cpu->turns[(cpu->latest - age - 1) % TURNS].ended_at;
		bool last = began_at <= since || age == TURNS - 1;

		if (turn->ended_at > since)
			charge_holder(waiter, turn, turn->ended_at - (last ? since : began_at));
		if (last)
			break;
	}
}

/* An interrupt wakes threads in the name of whichever task it interrupted, so keep track. */
#define ON_CONTEXT(event, change)			\
	SEC("tp_btf/" #event) int on_##event(void *ctx)	\
	{						\
		struct cpu *cpu = this_cpu();		\
		if (cpu)				\
			cpu->context change;		\
		return 0;				\
	}

ON_CONTEXT(hrtimer_expire_exit, &= ~IN_TIMER)
ON_CONTEXT(hrtimer_expire_entry, |= IN_TIMER)
ON_CONTEXT(irq_handler_exit, &= ~IN_IRQ)
ON_CONTEXT(irq_handler_entry, |= IN_IRQ)
ON_CONTEXT(softirq_exit, &= ~IN_SOFTIRQ)
ON_CONTEXT(softirq_entry, |= IN_SOFTIRQ)
