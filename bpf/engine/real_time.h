/* SPDX-License-Identifier: GPL-2.0 */
/* Answering the kernel when it asks for a thread although a real-time one is runnable. */
#pragma once

#include "turns.h"

/* For dispatch only. NULL if it cannot be found. */
static __always_inline struct rq *own_runqueue(s32 cpu)
{
	struct task_struct *current = NULL;
	struct rq *rq;

	if (!bpf_core_field_exists(current->se.cfs_rq))
		return NULL;
	current = bpf_get_current_task_btf();
	rq = current->se.cfs_rq->rq;
	return rq->cpu == cpu ? rq : NULL;
}

static __always_inline bool has_deadline_server(void)
{
	return bpf_core_field_exists(((struct rq *)NULL)->ext_server);
}

/*
 * Before 7.0 the kernel asks even when it is about to run the real-time thread. Ours would be stuck
 * in the local queue, where no other CPU can take it.
 */
static __always_inline bool real_time_is_next(s32 cpu)
{
	struct rq *rq = has_deadline_server() ? NULL : own_runqueue(cpu);

	return rq && rq->rt.rt_queued;
}

/*
 * From 7.0 a deadline server asks, for our 5% of the CPU. If it gets nothing it stops, and starts
 * again only after the CPU has been without any of our threads. Those that are throttled, or on
 * their way to another CPU, still count as here, so every later arrival would starve.
 */
static __always_inline bool server_would_stop(struct cpu_state *c)
{
	struct rq *rq;

	if (!has_deadline_server() || c->in_order)
		return false;
	rq = own_runqueue(c->cpu);
	/* It may also ask while the real-time thread naps. */
	return rq && (rq->rt.rt_queued || rq->dl.dl_nr_running) && rq->scx.nr_running &&
	       !scx_bpf_dsq_nr_queued(SCX_DSQ_LOCAL);
}

/* Moves any thread that may count as here to the local queue, whatever its limit. */
__noinline bool take_anyone(struct cpu_state *c __arg_nonnull)
{
	u64 lanes = c->queued;
	int index;

	for_each_bit(index, lanes)
		if (scx_bpf_dsq_move_to_local(queue_id(c->cpu, index)))
			return true;
	if (scx_bpf_dsq_move_to_local(queue_id(c->cpu, SPILL)))
		return true;
	bpf_for(index, 0, nr_cpus)
		if (scx_bpf_dsq_move_to_local(queue_id(index, INBOX)))
			return true;
	return false;
}

/* Gives the server a token turn to run. True if that is the running thread's. */
static __always_inline bool keep_server_going(struct cpu_state *c, bool can_stay)
{
	if (can_stay || take_anyone(c))
		c->grant_ns = TOKEN_TURN_NS;
	return can_stay;
}
