/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A timer that looks after threads which no CPU is about to run: those behind a real-time thread
 * or on a CPU that is going offline, and those whose long wait would get the scheduler ejected.
 */
#pragma once

#include "turns.h"

#define PATROL_INTERVAL_NS (50 * NSEC_PER_MSEC)
#define WATCHDOG_MS 30000
#define SHUNNED_NS NSEC_PER_SEC
#define OVERDUE_NS (10 * NSEC_PER_SEC)
#define RCU_PATIENCE_NS NSEC_PER_SEC

enum {
	MAX_RT_PRIO = 100,
	ROUNDS_PER_AGE_CHECK = 20,
	ROUNDS_OF_SILENCE = 20, /* a virtual CPU can be silent for a while and come back */
	MOVES_PER_VISIT = 32, /* bounds the delay that a rescue causes others */
	USHERS_PER_VISIT = MOVES_PER_VISIT / 2, /* leaves room for the overdue */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct alarm);
} patrol SEC(".maps");

struct {
	u64 began_at, began_jiffies;
	u32 round;
} patrol_log;

struct visit {
	u32 cpu;
	u32 moves, ushered;
	bool stalled;   /* it no longer serves our queues */
	bool real_time; /* because it runs such a thread */
};

/*
 * A thread that was preempted in an RCU read-side section holds up every grace period on the host,
 * and the kernel ejects us for a stall. It gets a turn at each visit until it is seen running
 * outside: it is often preempted again between leaving the section and reporting that it has.
 */
static __always_inline bool usher(struct task_struct *p, struct task_state *t, struct visit *visit,
				  u64 waited)
{
	t->ushered |= waited > RCU_PATIENCE_NS && blocks_rcu(p);
	return t->ushered && visit->ushered++ < USHERS_PER_VISIT;
}

static __always_inline bool needs_turn(struct task_struct *p, struct task_state *t,
				       struct visit *visit, u32 lane, u64 waited)
{
	return waited > OVERDUE_NS || !t || usher(p, t, visit, waited) ||
	       (lane == SPILL && allowance(t) >= 0);
}

/* The inbox of another CPU that would run it, or 0. */
static __always_inline u64 refuge(struct task_struct *p, struct task_state *t, u32 cpu)
{
	u32 found;

	if (!t || !is_movable(p))
		return 0;
	found = search_from(cpu, p, t);
	if (index_of(found) == cpu || cost_of(found) % COST_MISFIT >= COST_TAKEN ||
	    cost_of(found) >= COST_UNUSABLE)
		return 0;
	return queue_id(index_of(found), INBOX);
}

/* Where a queued thread should go, or 0 if it may stay. */
static __always_inline u64 way_out(struct task_struct *p, struct visit *visit, u32 lane)
{
	u64 waited = (bpf_jiffies64() - p->scx.runnable_at) * jiffy_ns, elsewhere;
	struct task_state *t = state_of(p);

	if (!visit->stalled && lane != INBOX)
		return needs_turn(p, t, visit, lane, waited) ? queue_id(visit->cpu, INBOX) : 0;
	if (!visit->stalled && waited <= OVERDUE_NS)
		return 0;
	elsewhere = refuge(p, t, visit->cpu);
	if (elsewhere)
		return elsewhere;
	if (visit->real_time && lane != INBOX && !needs_turn(p, t, visit, lane, waited))
		return 0;
	/* Behind a real-time thread, whole slices would use up the little time that is left to all. */
	if (t)
		t->rescued = !is_leaving(visit->cpu);
	/* A CPU that is going offline still serves its local queue, and only that. */
	return SCX_DSQ_LOCAL_ON | scx_bpf_task_cpu(p);
}

__noinline int clear_queue(struct visit *visit __arg_nonnull, u32 lane)
{
	struct task_struct *p;

	bpf_rcu_read_lock();
	bpf_for_each(scx_dsq, p, queue_id(visit->cpu, lane), 0) {
		u64 queue;

		if (visit->moves >= MOVES_PER_VISIT)
			break;
		queue = way_out(p, visit, lane);
		if (!queue || !scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, queue, 0))
			continue;
		visit->moves++;
		if (queue & SCX_DSQ_LOCAL_ON)
			kick(scx_bpf_task_cpu(p), 0);
		else
			announce_mail(queue >> 8);
	}
	bpf_rcu_read_unlock();
	return 0;
}

static __always_inline bool runs_in_real_time(u32 cpu)
{
	struct task_struct *current;
	bool real_time;

	bpf_rcu_read_lock();
	current = scx_bpf_cpu_curr(cpu);
	real_time = current && current->prio < MAX_RT_PRIO;
	bpf_rcu_read_unlock();
	return real_time;
}

/* The kernel stops calling dispatch on a CPU some time before it tells us that it is offline. */
static __always_inline void take_pulse(struct cpu_state *c, struct visit *visit, bool mail_waits)
{
	bool silent = (c->queued || mail_waits) && c->dispatches == c->dispatches_at_patrol;
	bool runs_others = c->silent_rounds && c->busy != c->busy_at_patrol;

	c->silent_rounds = silent ? c->silent_rounds + 1 : 0;
	c->dispatches_at_patrol = c->dispatches;
	c->busy_at_patrol = c->busy;
	visit->real_time = silent && runs_in_real_time(c->cpu);
	/* It may look idle, and would be sent the same threads again. */
	if (silent && !visit->real_time && (runs_others || c->silent_rounds > ROUNDS_OF_SILENCE))
		AT(notices, c->cpu)->refusing_until = bpf_jiffies64() + SHUNNED_NS / jiffy_ns;
	visit->stalled = visit->real_time || is_leaving(c->cpu);
}

__noinline int visit_cpu(u32 cpu)
{
	struct cpu_state *c = entry(&cpu_states, cpu);
	struct visit visit = { cpu };
	bool mail_waits;
	u64 lanes;
	int lane;

	if (!c)
		return 0;
	mail_waits = scx_bpf_dsq_nr_queued(queue_id(cpu, INBOX)) > 0;
	take_pulse(c, &visit, mail_waits);
	if (mail_waits) {
		clear_queue(&visit, INBOX);
		announce_mail(cpu);
	}
	if (visit.stalled || c->rescuing || (patrol_log.round + cpu) % ROUNDS_PER_AGE_CHECK == 0) {
		lanes = c->queued;
		for_each_bit(lane, lanes)
			clear_queue(&visit, lane);
		c->rescuing = visit.moves >= MOVES_PER_VISIT || visit.ushered;
		c->counters.rescues += visit.moves;
	}
	if (c->lane == NO_LANE && scx_bpf_dsq_nr_queued(SCX_DSQ_LOCAL_ON | cpu) > 0)
		kick(cpu, 0);
	/* It goes only once it sees itself empty, and it does not look when others empty it. */
	if (AT(notices, cpu)->offline && is_online(cpu))
		kick(cpu, 0);
	if (scx_bpf_dsq_nr_queued(queue_id(cpu, SPILL)) > 0) {
		visit.moves = 0;
		clear_queue(&visit, SPILL);
	}
	return 0;
}

static int on_patrol(void *map, u32 *key, struct alarm *alarm)
{
	u64 now = bpf_ktime_get_ns(), jiffies = bpf_jiffies64();
	int cpu;

	if (!patrol_log.round++) {
		patrol_log.began_at = now;
		patrol_log.began_jiffies = jiffies;
	} else if (jiffies - patrol_log.began_jiffies >= 16) {
		jiffy_ns = (now - patrol_log.began_at) / (jiffies - patrol_log.began_jiffies);
	}
	if (exit_record.kind)
		return 0;
	bpf_for(cpu, 0, nr_cpus)
		visit_cpu(cpu);
	bpf_timer_start(&alarm->timer, PATROL_INTERVAL_NS, 0);
	return 0;
}
