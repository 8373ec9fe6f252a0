/* SPDX-License-Identifier: GPL-2.0 */
/* Which of a CPU's lanes runs next. */
#pragma once

#include "balance.h"
#include "turns.h"

/* If weights come first, a level only holds a lane back this much. Shares even out the same. */
#define HANDICAP_PER_LEVEL_NS (500 * NSEC_PER_USEC)
/* A waker has to be this far ahead to be worth a switch. */
#define PREEMPT_MARGIN_NS (250 * NSEC_PER_USEC)
/* Just after a higher class wakes, a share waits for a better moment unless it is this late. */
#define SHARE_PATIENCE_NS (8 * NSEC_PER_MSEC)
/* A throttled lane is looked at this often, in case its limit was raised. */
#define LONGEST_HOLD_NS (50 * NSEC_PER_MSEC)

#define RANK BIT(52)

struct pick {
	u32 lane;
	bool for_share; /* it goes before a higher level only because its share is due */
};

static __always_inline s64 share_overdue_by(struct cpu_state *c, struct lane *lane)
{
	return c->busy - share_account(c, lane)->due_at;
}

/* The lane with the least standing runs. */
static __always_inline u64 standing(struct cpu_state *c, struct lane *lane, bool due)
{
	struct tier *tier = AT(c->tiers, lane->tier);
	s64 ahead = AT(c->lanes, lane->team)->team_vtime - tier->floor;
	/* In time of the whole tier, so that margins mean the same at any scale of weights. */
	u64 distance = MIN(ahead < 0 ? -ahead : ahead, (s64)BIT(34)) * (weight_of(tier->load) >> 8) /
		       (USUAL_WEIGHT >> 8);
	u64 lead = RANK / 2 + (ahead < 0 ? -distance : distance);

	if (lane->tier != COMMON_TIER)
		return (lane->level + (due ? 0 : NO_LEVEL)) * RANK + lead;
	if (due && lane->level == LEVEL_KERNEL)
		return 0;
	return RANK + lead + (due ? lane->level : (lane->level + 1) * HANDICAP_PER_LEVEL_NS);
}

/* A lane's standing, with the lowest bit set if its share is due; U64_MAX while it is throttled. */
__noinline u64 judge_lane(struct cpu_state *c __arg_nonnull, u32 index)
{
	struct lane *lane = AT(c->lanes, index);
	s64 in_hand = allowance(lane);
	bool due;

	if (in_hand < 0) {
		u64 now = bpf_ktime_get_ns(), at = now + MIN((u64)-in_hand, LONGEST_HOLD_NS);

		limit_credit(AT(c->tiers, lane->tier), AT(c->lanes, lane->team));
		c->release_at = MIN(c->release_at ?: at, at);
		set_alarm(c, at, now);
		return U64_MAX;
	}
	/* After a swap that changes what comes first, threads have to run to be seated anew. */
	if ((lane->tier == COMMON_TIER) != AT(settings, generation & 1)->weights_first)
		return 0;
	due = share_overdue_by(c, lane) >= (c->urgent ? (s64)SHARE_PATIENCE_NS : 0);
	return standing(c, lane, due) << 1 | due;
}

__noinline int compare_lanes(struct cpu_state *c __arg_nonnull, u64 lanes,
			     struct pick *pick __arg_nonnull)
{
	u32 top_level = NO_LEVEL;
	u64 best = U64_MAX;
	int index;

	for_each_bit(index, lanes) {
		u64 verdict = judge_lane(c, index);

		if (verdict != U64_MAX)
			top_level = MIN(top_level, AT(c->lanes, index)->level);
		if (verdict < best) {
			best = verdict;
			pick->lane = index;
		}
	}
	pick->for_share = best != U64_MAX && best & 1 && AT(c->lanes, pick->lane)->level > top_level;
	return 0;
}

static __always_inline void pick_lane(struct cpu_state *c, u64 lanes, struct pick *pick)
{
	c->release_at = 0;
	*pick = (struct pick){ NO_LANE };
	if (!lanes)
		return;
	if (lanes & (lanes - 1) || AT(c->lanes, lowest_bit(lanes))->limited)
		compare_lanes(c, lanes, pick);
	else
		pick->lane = lowest_bit(lanes);
}

/* Whether a seated thread goes before all of these lanes by its level alone. */
__noinline bool is_unrivalled(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull,
			      u64 lanes)
{
	int index;

	if (t->limited || t->tier == COMMON_TIER)
		return false;
	for_each_bit(index, lanes) {
		struct lane *lane = AT(c->lanes, index);

		if (lane->level <= t->level || lane->tier == COMMON_TIER ||
		    share_overdue_by(c, lane) >= (s64)SHARE_PATIENCE_NS)
			return false;
	}
	return true;
}

/* Whether the running thread, which is in no queue, is still first in its lane. */
__noinline bool is_first(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull)
{
	struct task_struct *head;

	if (!(c->queued & BIT(t->lane % MAX_LANES)))
		return true;
	bpf_for_each(scx_dsq, head, queue_id(c->cpu, t->lane), 0)
		return !c->yielded && (s64)(t->turn - head->scx.dsq_vtime) <= 0;
	c->queued &= ~BIT(t->lane % MAX_LANES);
	return true;
}

static __always_inline void grant_share(struct cpu_state *c, struct lane *lane)
{
	u64 owed = MIN((u64)share_overdue_by(c, lane), SHARE_ARREARS_NS) * lane->share / WHOLE;

	/* If weights come first, `owed` would be the whole CPU's, not the cgroup's part. */
	c->grant_ns = lane->tier == COMMON_TIER ? SHARE_TURN_NS :
		      MIN(MAX(owed, SHARE_TURN_NS), LONGEST_TURN_NS);
	c->grant_is_share = true;
}

enum outcome { KEEP, SWITCH, RETRY };

/* `stayer` is the running thread if it may go on; `midway` if nothing but a share may stop it. */
__noinline enum outcome try_to_choose(struct cpu_state *c __arg_nonnull, struct task_state *stayer,
				      bool midway, bool may_pull)
{
	u32 arrivals = c->arrivals;
	struct lane *lane;
	struct pick pick;
	u64 bit;

	pick_lane(c, c->queued | (stayer ? BIT(stayer->lane % MAX_LANES) : 0), &pick);
	lane = AT(c->lanes, pick.lane);
	bit = BIT(pick.lane % MAX_LANES);
	c->grant_ns = 0;
	c->in_order = c->grant_is_share = false;
	if (pick.for_share)
		grant_share(c, lane);
	else if (stayer && midway && allowance(stayer) >= 0)
		return KEEP;

	/* Pulling lets go of this CPU's lock, so threads may arrive meanwhile. */
	if (may_pull && pull_instead(c, pick.lane, pick.for_share)) {
		if (c->arrivals != arrivals)
			c->grant_ns = TOKEN_TURN_NS;
		return SWITCH;
	}
	if (c->arrivals != arrivals)
		return RETRY;
	if (pick.lane == NO_LANE)
		return SWITCH;

	c->in_order = true;
	if (stayer && stayer->lane == pick.lane && is_first(c, stayer))
		return KEEP;
	if (!scx_bpf_dsq_move_to_local(queue_id(c->cpu, pick.lane % MAX_LANES))) {
		c->queued &= ~bit; /* other CPUs emptied it */
		return RETRY;
	}
	if (threads_in(lane->load) <= 1)
		c->queued &= ~bit;
	return SWITCH;
}

/* True if `stayer` runs on. Otherwise the next thread, if any, is in the CPU's local queue. */
static __always_inline bool choose(struct cpu_state *c, struct task_state *stayer, bool midway)
{
	enum outcome outcome;
	int attempt;

	if (take_mail(c)) {
		/* It has not been ranked against this CPU's own threads yet. */
		c->grant_ns = TOKEN_TURN_NS;
		c->in_order = c->grant_is_share = false;
		return false;
	}
	outcome = try_to_choose(c, stayer, midway, true);
	if (unlikely(outcome == RETRY)) {
		bpf_for(attempt, 0, MAX_LANES + 1) {
			/* Look elsewhere again only before going idle. */
			outcome = try_to_choose(c, stayer, false, !c->queued);
			if (outcome != RETRY)
				break;
		}
	}
	c->helper = c->cpu;
	if (c->movable) {
		u32 waiting = review_waiting(c);

		if (waiting != NO_LANE && any_cpu_idle())
			wake_idle_cpu_for(c, waiting);
	}
	return outcome == KEEP;
}
