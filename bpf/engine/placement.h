/* SPDX-License-Identifier: GPL-2.0 */
/* Finding the best CPU for a thread, and sending it there. */
#pragma once

#include "kicks.h"
#include "lanes.h"

#define RESERVATION_NS (250 * NSEC_PER_MSEC)
/* Long enough for the patrol to come by. */
#define REFUSAL_NS (150 * NSEC_PER_MSEC)
/* With no CPU idle, a search gives up after this many; balancing reaches the rest. */
#define BUSY_SEARCH_REACH 64

/* A CPU's cost for a thread is a sum of these. The nearest of the cheapest wins. */
enum cost {
	COST_SHARED_CORE = 1,
	COST_OTHER_CACHE = 2,
	COST_OTHER_NODE = 32,
	COST_NO_FIRST_CALL = 64,
	COST_PREEMPT = 128, /* plus the levels between the victim and the last */
	COST_QUEUE = 256,   /* likewise */
	COST_TAKEN = 384,   /* by a real-time thread, or by another waker */
	COST_MISFIT = 512,  /* for each degree */
	COST_UNUSABLE = 4 * COST_MISFIT,
};

/* A CPU or a lane with its cost, in one word, so that the least is the best. */
#define choice(cost, index) ((u32)(cost) << 16 | (index))
#define cost_of(choice) ((choice) >> 16)
#define index_of(choice) ((choice) & 0xffff)
#define misfit_of(choice) (cost_of(choice) / COST_MISFIT)

struct search {
	struct cpu_set allowed;
	u32 from, best, least_cost;
	bool any_idle;
};

static __always_inline void reserve_core(u32 cpu)
{
	struct surroundings *around = entry(&surroundings, cpu);
	u64 until = bpf_jiffies64() + RESERVATION_NS / jiffy_ns;
	int i;

	if (!around || AT(notices, cpu)->reserved_until == until)
		return;
	bpf_for(i, 0, around->in_core)
		AT(notices, *AT(around->nearest, i))->reserved_until = until;
}

/* 0 if a class may use this CPU. It puts up with 1, then 2, only for want of better. */
static __always_inline u32 misfit(u32 cpu, struct class_settings *class)
{
	if (class->flags & CLASS_CONFINED && !has_cpu(&class->cpus, cpu))
		return 2;
	return class->flags & CLASS_AVOIDS_RESERVED &&
	       AT(notices, cpu)->reserved_until > bpf_jiffies64();
}

static __always_inline bool is_leaving(u32 cpu)
{
	return AT(notices, cpu)->offline || AT(notices, cpu)->refusing_until > bpf_jiffies64();
}

static __always_inline bool in_idle_mask(u32 cpu, const struct cpumask *mask)
{
	bool found = bpf_cpumask_test_cpu(cpu, mask);

	scx_bpf_put_idle_cpumask(mask);
	return found;
}

#define is_idle(cpu) in_idle_mask(cpu, scx_bpf_get_idle_cpumask())
#define core_is_idle(cpu) in_idle_mask(cpu, scx_bpf_get_idle_smtmask())

/* `rank` is the CPU's place among the nearest to where the thread last ran. */
__noinline u32 cost_of_cpu(struct task_state *t __arg_nonnull, u32 cpu, u32 rank,
			   struct surroundings *around __arg_nonnull)
{
	struct class_settings *class = class_of(t);
	u32 level = level_on(cpu, policy_of(t), t->id.class, t->polls);
	u32 cost = misfit(cpu, class) * COST_MISFIT, running;
	struct cpu_state *c = entry(&cpu_states, cpu);
	bool critical = level <= LEVEL_CLASSES;

	if (!c || is_leaving(cpu))
		return COST_UNUSABLE;
	if (class->flags & CLASS_HAS_FIRST_CALL && level != LEVEL_FIRST_CALL)
		cost += COST_NO_FIRST_CALL;
	if (rank >= around->in_node)
		cost += COST_OTHER_NODE;
	if (is_idle(cpu)) {
		/* Only the first class leaves an idle CPU, or its cache, for a whole core. */
		if (rank >= around->in_cache)
			cost += COST_OTHER_CACHE;
		if (around->in_core > 1 && (critical || rank) && !core_is_idle(cpu))
			cost += critical ? COST_OTHER_CACHE + COST_SHARED_CORE : COST_SHARED_CORE;
		return cost;
	}
	running = c->running;
	if (running >= NO_LEVEL)
		return cost + COST_TAKEN;
	return cost + (level < running ? COST_PREEMPT : COST_QUEUE) + LEVEL_LAST - running;
}

/* Whether no CPU from this rank on is likely to beat the best so far. */
__noinline bool search_is_over(struct search *search __arg_nonnull, u32 rank,
			       struct surroundings *around __arg_nonnull)
{
	u32 cost = cost_of(search->best), least = search->least_cost;

	if (search->any_idle && rank >= around->in_cache)
		least += COST_OTHER_CACHE;
	if (rank >= around->in_node)
		least += COST_OTHER_NODE;
	return cost <= least || (!search->any_idle && rank >= BUSY_SEARCH_REACH && cost < COST_TAKEN);
}

__noinline u32 cheapest_cpu(struct task_state *t __arg_nonnull, struct search *search __arg_nonnull)
{
	struct surroundings *around = entry(&surroundings, search->from);
	int rank;

	search->best = choice(COST_UNUSABLE, search->from);
	if (!around)
		return search->best;
	if (!search->any_idle)
		search->least_cost = t->level == LEVEL_LAST &&
			!(class_of(t)->flags & CLASS_HAS_FIRST_CALL) ? COST_QUEUE : COST_PREEMPT;
	bpf_for(rank, 0, nr_cpus) {
		u32 cpu = *AT(around->nearest, rank), cost;

		if (!has_cpu(&search->allowed, cpu))
			continue;
		cost = cost_of_cpu(t, cpu, rank, around);
		if (cost < cost_of(search->best))
			search->best = choice(cost, cpu);
		if (search_is_over(search, rank + 1, around))
			break;
	}
	return search->best;
}

/* Saves a call where a mask is one word. */
static __always_inline bool is_surely_empty(const struct cpumask *mask)
{
	return nr_cpus <= 64 && !mask->bits[0];
}

static __always_inline bool any_idle_for(struct task_struct *p)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool found = !is_surely_empty(idle) && bpf_cpumask_intersects(idle, p->cpus_ptr);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

static __always_inline bool any_cpu_idle(void)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool none = is_surely_empty(idle) || bpf_cpumask_empty(idle);

	scx_bpf_put_idle_cpumask(idle);
	return !none;
}

static __noinline u32 search_from(u32 cpu, struct task_struct *p, struct task_state *t)
{
	struct search search = { .from = cpu, .any_idle = any_idle_for(p) };

	bpf_probe_read_kernel(&search.allowed, (nr_cpus + 7) / 8, p->cpus_ptr);
	return cheapest_cpu(t, &search);
}

static __always_inline bool is_idle_choice(u32 choice)
{
	return cost_of(choice) % COST_MISFIT < COST_PREEMPT;
}

static __always_inline bool is_preempting_choice(u32 choice)
{
	return cost_of(choice) % COST_MISFIT / COST_PREEMPT == 1;
}

/* Keeps the next search from choosing the same CPU. False if another waker was quicker. */
static __always_inline bool claim(u32 choice, struct task_state *t)
{
	struct cpu_state *c = entry(&cpu_states, index_of(choice));

	if (is_idle_choice(choice))
		return scx_bpf_test_and_clear_cpu_idle(index_of(choice));
	if (c && is_preempting_choice(choice) && t->level < c->running)
		c->running = t->level;
	return true;
}

/* Spares a waker the search when no CPU can be cheaper than its last. */
static __always_inline bool claim_last_cpu(u32 cpu, struct task_struct *p, struct task_state *t)
{
	struct cpu_state *c = entry(&cpu_states, cpu);

	if (!c || class_of(t)->flags & PLACED_CLASS || !bpf_cpumask_test_cpu(cpu, p->cpus_ptr))
		return false;
	if (c->running != LEVEL_LAST)
		return t->level > LEVEL_CLASSES && scx_bpf_test_and_clear_cpu_idle(cpu);
	if (is_leaving(cpu) || any_idle_for(p))
		return false;
	if (t->level < LEVEL_LAST)
		c->running = t->level;
	return true;
}

static __always_inline bool is_movable(struct task_struct *p)
{
	/* Running a BPF program can itself disable migration of the current thread, once. */
	return p->nr_cpus_allowed > 1 &&
	       p->migration_disabled <= (p == bpf_get_current_task_btf());
}

/*
 * A CPU's lanes change only under its own lock, so a thread for another CPU goes to that CPU's
 * inbox. Unlike a remote local queue, an inbox is safe against a change of affinity.
 */
static __always_inline void announce_mail(u32 cpu)
{
	struct cpu_state *c = entry(&cpu_states, cpu);

	if (c)
		c->mail_at = bpf_jiffies64();
	kick(cpu, SCX_KICK_PREEMPT);
}

static __always_inline bool has_mail(struct cpu_state *c)
{
	return c->mail_at && scx_bpf_dsq_nr_queued(queue_id(c->cpu, INBOX)) > 0;
}

static __always_inline bool take_mail(struct cpu_state *c)
{
	u64 mail_at = c->mail_at, inbox = queue_id(c->cpu, INBOX);

	if (likely(!mail_at))
		return false;
	if (scx_bpf_dsq_nr_queued(inbox) > 0) {
		if (scx_bpf_dsq_move_to_local(inbox))
			return true;
		/* A CPU that is going offline takes no threads, well before the kernel says so. */
		AT(notices, c->cpu)->refusing_until = bpf_jiffies64() + REFUSAL_NS / jiffy_ns;
		return false;
	}
	/* Mail is announced just before it arrives. */
	if (bpf_jiffies64() - mail_at > 2)
		__sync_val_compare_and_swap(&c->mail_at, mail_at, 0);
	return false;
}
