/* SPDX-License-Identifier: GPL-2.0 */
/* Pulling waiting threads from other CPUs: when idle, for a higher class, and to even out load. */
#pragma once

#include "clocks.h"
#include "placement.h"

#define PULL_INTERVAL_NS NSEC_PER_MSEC
#define BALANCE_INTERVAL_NS (20 * NSEC_PER_MSEC)

enum { PULL_REACH = 32, BALANCE_SAMPLES = 8, TAKE_ATTEMPTS = 4 };

/*
 * CPUs with a thread that another could take. While there are none, nobody searches. The word holds
 * four counts, by the best such thread: first class, second, any later but the last, and last.
 */
struct {
	u64 counts;
} __attribute__((aligned(CACHE_LINE))) crowded;

/* What a CPU would take. */
struct wish {
	u32 cpu;
	u32 above_level;
	u32 tier; /* NR_TIERS for any */
	u64 max_weight;
	bool for_share; /* only a class that is starved there and absent here */
};

static __always_inline u64 one_crowded_cpu(u32 level)
{
	if (level >= LEVEL_LAST)
		return level == LEVEL_LAST ? BIT(48) : 0;
	return BIT(16 * MIN(MAX(level, LEVEL_CLASSES) - LEVEL_CLASSES, 2));
}

static __always_inline bool may_wait_above(u32 level)
{
	return crowded.counts & ((one_crowded_cpu(level - 1) << 16) - 1);
}

static __always_inline void post_waiting(u32 cpu, u32 level)
{
	struct notice *notice = AT(notices, cpu);
	u64 change;

	if (notice->waiting == level)
		return;
	change = one_crowded_cpu(level) - one_crowded_cpu(notice->waiting);
	if (change)
		__sync_fetch_and_add(&crowded.counts, change);
	notice->waiting = level;
}

/* Tells the other CPUs what waits here, and returns the best such lane or NO_LANE. */
__noinline u32 review_waiting(struct cpu_state *c __arg_nonnull)
{
	u64 lanes = c->movable &= c->queued;
	u32 best = choice(NO_LEVEL, NO_LANE);
	int index;

	for_each_bit(index, lanes)
		best = MIN(best, choice(AT(c->lanes, index)->level, index));
	post_waiting(c->cpu, cost_of(best));
	return index_of(best);
}

/* An idle CPU pulls only when it falls idle, and may just have missed this lane's first thread. */
__noinline int wake_idle_cpu_for(struct cpu_state *c __arg_nonnull, u32 lane)
{
	struct task_struct *head;

	bpf_for_each(scx_dsq, head, queue_id(c->cpu, lane % MAX_LANES), 0) {
		struct task_state *t = any_idle_for(head) ? state_of(head) : NULL;
		u32 found;

		if (!t || allowance(t) < 0)
			break;
		found = search_from(c->cpu, head, t);
		if (is_idle_choice(found) && !misfit_of(found) && claim(found, t)) {
			c->helper = index_of(found);
			kick(c->helper, 0);
		}
		break;
	}
	return 0;
}

/* A share is guaranteed on each CPU, but paid only where the class has a thread. */
static __always_inline bool could_claim_share(struct cpu_state *other, struct lane *lane, u32 cpu)
{
	struct tier *theirs = AT(other->tiers, lane->tier);
	struct cpu_state *c = entry(&cpu_states, cpu);

	return c && !AT(c->tiers, lane->tier)->load && threads_in(theirs->load) > 1 &&
	       theirs->pace < 2 * lane->share;
}

/* The level that a lane's threads would have on the wishing CPU; NO_LEVEL if they do not suit. */
__noinline u32 level_if_taken(struct cpu_state *other __arg_nonnull, u32 index,
			      struct wish *wish __arg_nonnull)
{
	struct lane *lane = AT(other->lanes, index);
	u64 load = lane->load;
	u32 level = lane->level;

	if (wish->for_share && !could_claim_share(other, lane, wish->cpu))
		return NO_LEVEL;
	if (index >= FIRST_SPARE_LANE) {
		if (misfit(wish->cpu, class_in_force(lane->class)) || allowance(lane) < 0)
			return NO_LEVEL;
		level = level_on(wish->cpu, AT(settings, generation & 1), lane->class,
				 level == LEVEL_POLLING);
	}
	if (level >= wish->above_level || (wish->tier != NR_TIERS && wish->tier != lane->tier) ||
	    weight_of(load) / threads_in(load) > wish->max_weight)
		return NO_LEVEL;
	return level;
}

__noinline bool take_from(u32 cpu, struct wish *wish __arg_nonnull)
{
	struct cpu_state *other = entry(&cpu_states, cpu);
	u64 untried;
	int attempt;

	if (!other)
		return false;
	untried = other->queued & other->movable;
	/* Affinity may keep all of a lane's threads where they are. */
	bpf_for(attempt, 0, TAKE_ATTEMPTS) {
		u32 best = choice(NO_LEVEL, 0);
		u64 lanes = untried;
		int index;

		for_each_bit(index, lanes)
			best = MIN(best, choice(level_if_taken(other, index, wish), index));
		if (cost_of(best) >= NO_LEVEL)
			break;
		if (scx_bpf_dsq_move_to_local(queue_id(cpu, index_of(best) % MAX_LANES)))
			return true;
		untried &= ~BIT(index_of(best) % MAX_LANES);
	}
	return false;
}

/* A thread that may well run in a moment has no reason to leave its node for `taker`. */
static __always_inline bool is_worth_crossing(u32 cpu, u32 taker)
{
	struct cpu_state *c = entry(&cpu_states, cpu);

	if (!c)
		return false;
	if (c->helper != cpu)
		return c->helper == taker;
	return c->lane != NO_LANE && c->lane != LEVEL_KERNEL && !c->rethink;
}

/* Takes the nearest waiting thread that ranks above `level`. */
__noinline bool pull_above(struct cpu_state *c __arg_nonnull, u32 level)
{
	struct wish wish = { c->cpu, level, NR_TIERS, U64_MAX };
	struct surroundings *around = entry(&surroundings, c->cpu);
	u32 reach = level == NO_LEVEL ? nr_cpus : MIN(nr_cpus, PULL_REACH);
	int rank;

	c->pulled_at = c->busy;
	if (!around)
		return false;
	bpf_for(rank, 1, reach) {
		u32 cpu = *AT(around->nearest, rank);

		if (AT(notices, cpu)->waiting >= level)
			continue;
		if ((rank < around->in_node || is_worth_crossing(cpu, c->cpu)) &&
		    take_from(cpu, &wish))
			return true;
	}
	return false;
}

/*
 * Takes a thread of this tier that would get more CPU here than where it is:
 *
 *	my pace / (my load + its weight) > margin * their pace / their load
 *
 * Every fourth round the margin within the cache is just under 1. Threads that do not divide evenly
 * among the CPUs then take turns at being the odd one.
 */
__noinline bool even_out(struct cpu_state *c __arg_nonnull, u32 tier_index)
{
	struct surroundings *around = entry(&surroundings, c->cpu);
	struct wish starved = { c->cpu, NO_LEVEL, NR_TIERS, U64_MAX, true };
	struct wish wish = { c->cpu, NO_LEVEL, tier_index };
	struct tier *mine = AT(c->tiers, tier_index);
	u32 round = c->balances++, span;
	int sample;

	mine->pace = (mine->pace + mine->served * WHOLE / (c->busy - mine->balanced_at)) / 2;
	mine->served = 0;
	mine->balanced_at = c->busy;
	if (!around || !crowded.counts)
		return false;
	span = round % 2 ? nr_cpus : MAX(around->in_cache, 2);
	bpf_for(sample, 0, MIN(span - 1, BALANCE_SAMPLES)) {
		u32 rank = 1 + (round / 2 * BALANCE_SAMPLES + round / 2 + sample) % (span - 1);
		u32 cpu = *AT(around->nearest, rank), percent = rank < around->in_node ? 112 : 125;
		struct cpu_state *other = entry(&cpu_states, cpu);
		struct tier *theirs;
		u64 fair_load;

		if (!other || AT(notices, cpu)->waiting == NO_LEVEL)
			continue;
		if (round % 4 == 0 && rank < around->in_cache)
			percent = 97;
		theirs = AT(other->tiers, tier_index);
		fair_load = stretch(weight_of(theirs->load) / percent * 100, mine->pace,
				    theirs->pace + 1);
		wish.max_weight = fair_load - weight_of(mine->load);
		if ((s64)wish.max_weight > 0 && take_from(cpu, &wish))
			return true;
		if (take_from(cpu, &starved)) {
			c->grant_ns = SHARE_TURN_NS;
			c->grant_is_share = true;
			return true;
		}
	}
	return false;
}

/* Whether a thread from elsewhere now runs instead of one from `lane`, which may be NO_LANE. */
static __always_inline bool pull_instead(struct cpu_state *c, u32 index, bool for_share)
{
	struct lane *lane = AT(c->lanes, index);

	if (nr_cpus == 1)
		return false;
	if (index == NO_LANE)
		return crowded.counts && pull_above(c, NO_LEVEL);
	if (!for_share && lane->tier != COMMON_TIER && lane->level > LEVEL_CLASSES &&
	    may_wait_above(lane->level) &&
	    (lane->level > c->previous || c->busy - c->pulled_at > PULL_INTERVAL_NS) &&
	    pull_above(c, lane->level))
		return true;
	return c->busy - AT(c->tiers, lane->tier)->balanced_at > BALANCE_INTERVAL_NS &&
	       even_out(c, lane->tier);
}
