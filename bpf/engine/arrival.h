/* SPDX-License-Identifier: GPL-2.0 */
/* What becomes of a thread that is queued on a CPU: it preempts, waits, or is sent on. */
#pragma once

#include "shortcuts.h"

/* Bound kernel threads skip the lanes, but not so often in a row that the lanes starve. */
#define MAX_KERNEL_STREAK 16

struct arrival {
	bool woke;
	bool placed; /* a search has just chosen this CPU for it */
	bool preempts;
	bool waits;
	bool lends; /* its CPU for a lower class's share, which is too brief to displace another for */
};

__noinline bool is_ahead(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull)
{
	struct lane *own = AT(c->lanes, t->lane), *current = AT(c->lanes, c->lane);

	if (allowance(t) < 0)
		return false;
	if (own == current)
		return (s64)(own->floor - t->turn) > (s64)PREEMPT_MARGIN_NS;
	return standing(c, own, false) + PREEMPT_MARGIN_NS < standing(c, current, false);
}

static __always_inline bool deserves_cpu(struct cpu_state *c, struct task_state *t, bool woke)
{
	if (c->lane == NO_LANE)
		return false;
	/* A peer that is no hog will sleep soon enough. */
	if (t->level >= c->previous)
		return woke && c->hog && is_ahead(c, t);
	return (class_of(t)->flags & CLASS_PREEMPTS || t->level <= LEVEL_FIRST_CALL) && is_ahead(c, t);
}

static __always_inline void size_up(struct cpu_state *c, struct task_state *t, struct arrival *a)
{
	a->preempts = deserves_cpu(c, t, a->woke);
	a->lends = !a->woke && c->grant_is_share && c->grant_ns;
	if (a->preempts)
		a->waits = false;
	else if (a->woke)
		a->waits = is_busy(c) || !a->placed;
	else
		a->waits = !c->interlude || t->level == LEVEL_LAST;
}

/* Sends a thread to a CPU where it need not wait, or that suits its class better. */
static __always_inline bool send_away(struct cpu_state *c, struct task_struct *p,
				      struct task_state *t, struct arrival *a)
{
	struct class_settings *class = class_of(t);
	bool may_preempt = class->flags & CLASS_PREEMPTS && t->tier < LEVEL_LAST && !a->lends;
	bool restless = a->waits && !a->placed && allowance(t) >= 0;
	u32 unsuited = misfit(c->cpu, class), found;

	t->stranded = unsuited;
	if (!is_movable(p) || !(unsuited || (restless && (may_preempt || any_idle_for(p)))))
		return false;
	found = search_from(c->cpu, p, t);
	if (index_of(found) == c->cpu || misfit_of(found) > unsuited)
		return false;
	if (misfit_of(found) < unsuited)
		t->stranded = false;
	else if (!restless || !(is_idle_choice(found) || (may_preempt && is_preempting_choice(found))))
		return false;
	claim(found, t);
	unseat(t);
	scx_bpf_dsq_insert(p, queue_id(index_of(found), INBOX), SCX_SLICE_DFL, 0);
	announce_mail(index_of(found));
	return true;
}

static __always_inline void join_lane(struct cpu_state *c, struct task_struct *p,
				      struct task_state *t, struct arrival *a, u64 enq_flags)
{
	u64 lane_bit = BIT(t->lane % MAX_LANES);

	scx_bpf_dsq_insert_vtime(p, queue_id(c->cpu, t->lane), usual_turn(t), t->turn, enq_flags);
	c->queued |= lane_bit;
	if (c->handed != NO_LEVEL && t->level < c->handed)
		c->overtaken = true;
	if (p->nr_cpus_allowed > 1) {
		c->movable |= lane_bit;
		if (a->waits && !a->lends && t->level < AT(notices, c->cpu)->waiting)
			post_waiting(c->cpu, t->level);
	}
	if (a->preempts) {
		if (t->level < c->previous) {
			c->urgent = true;
			*AT(c->counters.preemptions, t->class) += 1;
		}
		c->rethink = true;
		kick(c->cpu, SCX_KICK_PREEMPT);
	} else if (enq_flags & SCX_ENQ_LAST) {
		/* The CPU is going idle. It has to look again, if only to set its alarm. */
		kick(c->cpu, 0);
	}
}

static __always_inline void admit(struct cpu_state *c, struct task_struct *p, struct task_state *t,
				  struct arrival *a, u64 enq_flags)
{
	c->arrivals++;
	if (t->kernel && a->woke && c->kernel_streak < MAX_KERNEL_STREAK) {
		c->kernel_streak++;
		c->interlude = true;
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, SCX_SLICE_DFL, enq_flags | SCX_ENQ_PREEMPT);
	} else if (unlikely(t->lodger) && allowance(t) < 0) {
		/* Its lane is shared, and so cannot be throttled. The patrol lets it out again. */
		unseat(t);
		scx_bpf_dsq_insert(p, queue_id(c->cpu, SPILL), SCX_SLICE_DFL, 0);
	} else if (!a->woke || !cut_in(c, p, t, enq_flags)) {
		size_up(c, t, a);
		if (nr_cpus == 1 || !send_away(c, p, t, a))
			join_lane(c, p, t, a, enq_flags);
	}
}

/* Whether the running thread may go on here, or has to pass through `admit` again. */
static __always_inline bool may_stay(struct cpu_state *c, struct task_struct *p,
				     struct task_state *t)
{
	u32 unsuited = misfit(c->cpu, class_of(t));

	if (t->lodger && allowance(t) < 0)
		return false;
	t->stranded = unsuited && (!is_movable(p) || misfit_of(search_from(c->cpu, p, t)) >= unsuited);
	return !unsuited || t->stranded;
}
