/* SPDX-License-Identifier: GPL-2.0 */
/* How long a thread runs before its CPU thinks again, and the timer that makes that exact. */
#pragma once

#include "clocks.h"
#include "placement.h"

/* However long a slice is, shares and limits are looked at this often. */
#define LONGEST_TURN_NS (10 * NSEC_PER_MSEC)
/* A group at its limit runs this long on credit, rather than in ever smaller crumbs. */
#define LIMITED_TURN_NS NSEC_PER_MSEC

struct alarm {
	struct bpf_timer timer;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct alarm);
} alarms SEC(".maps");

/* Starting a timer is dear, so one that will ring sooner is left to ring and start again. */
static __always_inline void set_alarm(struct cpu_state *c, u64 at, u64 now)
{
	struct alarm *alarm;

	if (c->alarm_at > now && c->alarm_at <= at)
		return;
	alarm = entry(&alarms, c->cpu);
	if (!alarm || !may_raise_irq_work())
		return;
	c->alarm_at = at;
	bpf_timer_start(&alarm->timer, at, BPF_F_TIMER_ABS | BPF_F_TIMER_CPU_PIN);
}

/* Only an interrupt can tell: at a switch, the next section would look like the same one. */
static __always_inline void notice_end_of_rcu_section(void)
{
	struct task_struct *current = bpf_get_current_task_btf();
	struct task_state *t = state_of(current);

	if (t && t->ushered)
		t->ushered = blocks_rcu(current);
}

static int on_alarm(void *map, u32 *cpu, struct alarm *alarm)
{
	struct cpu_state *c = entry(&cpu_states, *cpu);
	u64 now = bpf_ktime_get_ns(), release_at, next;

	if (!c)
		return 0;
	notice_end_of_rcu_section();
	release_at = c->release_at ?: U64_MAX;
	next = MIN(c->turn_ends_at ?: U64_MAX, release_at);
	c->alarm_at = 0;
	if (release_at <= now)
		c->rethink = true;
	if (next <= now)
		kick(*cpu, SCX_KICK_PREEMPT);
	else if (next != U64_MAX)
		set_alarm(c, next, now);
	return 0;
}

static __always_inline u64 usual_turn(struct task_state *t)
{
	return MIN(MAX(t->slice_left, TOKEN_TURN_NS), LONGEST_TURN_NS);
}

/* The tick is precise enough unless someone waits and this thread may use its whole turn. */
static __always_inline bool needs_alarm(struct cpu_state *c, struct task_state *t, u64 length)
{
	if (!c->queued || (!t->hog && length >= jiffy_ns))
		return false;
	/* A higher class that has just paused will likely end this turn, and be hit by the alarm. */
	return c->previous >= t->level || c->previous == LEVEL_KERNEL ||
	       class_of(t)->slice_ns < jiffy_ns;
}

static __always_inline void occupy(struct cpu_state *c, struct task_state *t)
{
	c->lane = t->lane;
	c->running = c->previous = t->level;
	c->hog = t->hog;
	c->decided = false;
}

/* Makes a seated thread the running one, and returns its turn's length. */
__noinline u64 begin_turn(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull)
{
	struct class_settings *class = class_of(t);
	u64 length = usual_turn(t);
	bool exact = needs_alarm(c, t, length);
	u64 grant = c->grant_ns;

	if (unlikely(class->flags & (PLACED_CLASS | CLASS_RESERVES_CORES)) && !t->kernel) {
		if (class->flags & CLASS_RESERVES_CORES)
			reserve_core(c->cpu);
		if (misfit(c->cpu, class) && !t->stranded)
			grant = TOKEN_TURN_NS;
	}
	c->rethink = grant;
	c->grant_is_share &= grant != 0;
	if (grant) {
		length = grant;
		exact = true;
	}
	/* A thread that runs out of order says nothing about how far the others have come. */
	if (c->in_order) {
		raise_to(&AT(c->lanes, t->lane)->floor, t->turn);
		raise_to(&AT(c->tiers, t->tier)->floor, AT(c->lanes, t->team)->team_vtime);
	}
	/* A share is paid in short turns, and each goes to the next in line. */
	if (c->grant_is_share)
		t->slice_left = 0;
	if (t->limited) {
		u64 affordable = MAX(allowance(t), LIMITED_TURN_NS);

		exact |= affordable < length + jiffy_ns;
		length = MIN(length, affordable);
	}

	occupy(c, t);
	c->grant_ns = 0;
	c->interlude = c->in_order = false;
	c->turn_ends_at = 0;
	if (exact) {
		u64 now = bpf_ktime_get_ns();

		c->turn_ends_at = now + length;
		set_alarm(c, c->turn_ends_at, now);
	}
	return length;
}
