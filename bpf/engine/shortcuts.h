/* SPDX-License-Identifier: GPL-2.0 */
/* Wakers that skip the lanes, because it is plain that they would be chosen next. */
#pragma once

#include "choose.h"

/*
 * A thread that can run only here, and has no rival but a peer about to sleep, gains nothing from a
 * lane: there is no order to keep, and no other CPU could take it. It goes straight to the kernel's
 * local queue, and is seated only if a rival turns up.
 */
static __always_inline bool hand_over(struct cpu_state *c, struct task_struct *p,
				      struct task_state *t, u64 enq_flags)
{
	if (p->nr_cpus_allowed > 1 || p->flags & PF_KTHREAD || c->queued || c->mail_at ||
	    c->handed != NO_LEVEL || (c->lane != NO_LANE && (c->lane != t->lane || c->hog)))
		return false;
	follow_group(p, t);
	if (!seat_still_suits(c, t) || class_of(t)->flags & CLASS_RESERVES_CORES)
		return false;
	if (t->group != ROOT_GROUP && t->weighed_at != bpf_jiffies64()) {
		weigh(t, p->scx.weight, 0); /* to learn of a new limit */
		t->weighed_at = bpf_jiffies64();
	}
	if (t->limited)
		return false;
	t->handed = true;
	t->hog = false;
	t->woke_at = t->runtime;
	t->slice_left = class_of(t)->slice_ns;
	c->handed = t->level;
	c->arrivals++;
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, usual_turn(t), enq_flags);
	return true;
}

/* Spares a waker the interrupt that a kick costs, and the dispatch after it. */
static __always_inline bool cut_in(struct cpu_state *c, struct task_struct *p, struct task_state *t,
				   u64 enq_flags)
{
	if (c->lane == NO_LANE || t->level >= c->previous || c->decided || c->interlude ||
	    c->handed != NO_LEVEL || has_mail(c) ||
	    (class_of(t)->flags & (CLASS_PREEMPTS | PLACED_CLASS)) != CLASS_PREEMPTS ||
	    !is_unrivalled(c, t, c->queued | BIT(c->lane % MAX_LANES)))
		return false;
	t->handed = true;
	c->handed = t->level;
	c->decided = c->in_order = true;
	*AT(c->counters.preemptions, t->class) += 1;
	/* If a real-time thread gets there first, IMMED or else cpu_release brings the waker back. */
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, usual_turn(t),
			   enq_flags | SCX_ENQ_PREEMPT | SCX_ENQ_IMMED);
	return true;
}

/* Starts a thread that took a shortcut. False if it has a seat, or has rivals and needs one. */
static __always_inline bool take_over(struct cpu_state *c, struct task_state *t)
{
	t->handed = false;
	c->handed = NO_LEVEL;
	if (!t->seated && !c->queued && !c->mail_at) {
		occupy(c, t);
		return true;
	}
	if (c->overtaken || has_mail(c)) {
		c->overtaken = false;
		c->grant_ns = TOKEN_TURN_NS;
		kick(c->cpu, SCX_KICK_PREEMPT);
	}
	return false;
}
