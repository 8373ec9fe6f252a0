/* SPDX-License-Identifier: GPL-2.0 */
/* Charging run time to the clocks that decide who is next, and what a sleeper or a poller earns. */
#pragma once

#include "lanes.h"

#define HOG_CREDIT_NS (SLEEPER_CREDIT_NS / 2)
/*
 * Sleep pays off debt at this rate, and all of it if it lasted this many times the work before it.
 * So a shell stays first in its lane even when its class gets next to no CPU.
 */
#define SLEEP_TO_RUN_RATIO 16

/* A thread polls if it has yielded at least every POLL_GAP_NS of its last POLL_PROOF_NS. */
#define POLL_GAP_NS (200 * NSEC_PER_USEC)
#define POLL_PROOF_NS NSEC_PER_MSEC

#define SHARE_TURN_NS (500 * NSEC_PER_USEC)

/* An unpaid share lapses after this long; time got for free counts this far ahead. */
#define SHARE_ARREARS_NS (24 * NSEC_PER_MSEC)
#define SHARE_ADVANCE_NS (32 * NSEC_PER_MSEC)

static __always_inline void note_polling(struct task_state *t, bool yielded)
{
	u64 gap = t->runtime - t->yielded_at;
	bool polls;

	if (gap >= POLL_GAP_NS)
		t->polled = 0;
	else if (yielded)
		t->polled += gap;
	if (yielded) {
		t->yielded_at = t->runtime;
		t->slice_left = 0;
	}
	polls = t->polled >= POLL_PROOF_NS;
	t->unsettled |= polls != t->polls;
	t->polls = polls;
}

/* Where a lane's guaranteed share is kept: per level or, if weights come first, per cgroup too. */
static __always_inline struct lane *share_account(struct cpu_state *c, struct lane *lane)
{
	return lane->tier == COMMON_TIER ? lane : AT(c->lanes, lane->level);
}

/* Sets where a seated thread stands in its lane, and starts a new slice if it needs one. */
static __always_inline void line_up(struct cpu_state *c, struct task_state *t, bool woke)
{
	struct lane *lane = AT(c->lanes, t->lane);
	s64 debt = t->vtime - (lane->floor - (woke ? SLEEPER_CREDIT_NS : HOG_CREDIT_NS));

	if (debt < 0) {
		t->vtime -= debt;
	} else if (woke) {
		u64 jiffies = bpf_jiffies64() - t->slept_at;

		/* One jiffy may have been a moment. */
		if (jiffies > 1) {
			u64 earned = jiffies * jiffy_ns / SLEEP_TO_RUN_RATIO;

			t->vtime -= earned >= t->runtime - t->woke_at ? debt : MIN(earned, debt);
		}
	}
	if (woke)
		t->woke_at = t->runtime;
	t->hog = !woke;
	if (woke || t->slice_left < (s64)TOKEN_TURN_NS / 2) {
		t->slice_left = class_of(t)->slice_ns;
		t->turn = t->vtime;
	}
}

/* `ran * whole / part`, where the two weights may be far apart. */
static __always_inline u64 stretch(u64 ran, u64 whole, u64 part)
{
	return ran * MIN(whole * 256 / part, BIT(26)) / 256;
}

/*
 * A team's virtual time runs at the pace of real time if it has the usual weight, and a thread's if
 * it has its lane's average weight.
 */
__noinline int charge_seat(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull,
			   u64 ran)
{
	struct lane *lane = AT(c->lanes, t->lane), *team = AT(c->lanes, t->team), *account;
	struct tier *tier = AT(c->tiers, t->tier);
	u64 used = ran, due_at;

	tier->served += ran;
	t->vtime += stretch(ran, weight_of(lane->load) / threads_in(lane->load), t->weight);
	/* The floor follows time used on credit, so that sleepers and forks cannot starve a hog. */
	if (!t->hog && (s64)(lane->floor - t->turn) > 0)
		lane->floor += ran / threads_in(lane->load);
	team->team_vtime += ran * USUAL_WEIGHT / weight_of(team->team_load);

	/* A turn that overran, in the kernel or on a paused virtual CPU, must not cost many more. */
	if (c->grant_is_share)
		used = MIN(ran, SHARE_ARREARS_NS * t->share / WHOLE + 2 * SHARE_TURN_NS);
	/* If weights come first, the share is one of the cgroup's part of the CPU. */
	if (t->tier == COMMON_TIER)
		used = stretch(used, weight_of(tier->load), weight_of(team->team_load));
	account = share_account(c, lane);
	due_at = MAX(account->due_at, c->busy - ran - SHARE_ARREARS_NS) + used * WHOLE / t->share;
	if (!c->grant_is_share)
		due_at = MIN(due_at, MAX(account->due_at, c->busy + SHARE_ADVANCE_NS));
	account->due_at = due_at;

	if (t->limited)
		draw_on_budgets(t->group, t->class, ran);
	return 0;
}

static __always_inline void charge(struct cpu_state *c, struct task_struct *p, struct task_state *t)
{
	u64 ran = p->se.sum_exec_runtime - t->runtime;

	t->runtime += ran;
	t->slice_left -= ran;
	c->busy += ran;
	*AT(c->counters.runtime_ns, t->class) += ran;
	if (ran && t->seated)
		charge_seat(c, t, ran);
}
