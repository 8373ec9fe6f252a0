/* SPDX-License-Identifier: GPL-2.0 */
/* Seating a thread in the lane of its class and cgroup, where it counts in the CPU's loads. */
#pragma once

#include "groups.h"

/* How far a sleeper may lag the floor, and so how long it may run ahead of the hogs. */
#define SLEEPER_CREDIT_NS (5 * NSEC_PER_MSEC)
/* The same for a team, in time of the whole tier. It must exceed choose.h's largest handicap. */
#define TEAM_CREDIT_NS (12 * NSEC_PER_MSEC)
#define USUAL_WEIGHT ((u64)DEFAULT_WEIGHT * WHOLE)

#define POLLING_SHARE (WHOLE / 100)
#define KERNEL_SHARE (WHOLE / 2)

#define PLACED_CLASS (CLASS_CONFINED | CLASS_HAS_FIRST_CALL | CLASS_AVOIDS_RESERVED)

static __always_inline u32 lane_key(u32 group, u32 class, u32 level)
{
	return (group + 1) << 16 | class << 8 | level;
}

static __always_inline u32 team_key(u32 group)
{
	return lane_key(group, MAX_CLASSES, NO_LEVEL);
}

static __always_inline bool has_first_call(struct class_settings *class, u32 cpu)
{
	return class->flags & CLASS_HAS_FIRST_CALL && has_cpu(&class->first_call, cpu);
}

static __always_inline u32 level_on(u32 cpu, struct engine_settings *policy, u32 class, bool polls)
{
	bool last = class + 1 >= policy->nr_classes;

	if (polls && !last)
		return LEVEL_POLLING;
	if (has_first_call(AT(policy->classes, class), cpu))
		return LEVEL_FIRST_CALL;
	return last ? LEVEL_LAST : LEVEL_CLASSES + class;
}

/* The lane with this key, else a free one, else NO_LANE. */
__noinline u32 borrow_lane(struct cpu_state *c __arg_nonnull, u32 key)
{
	u32 spares = nr_lanes() - FIRST_SPARE_LANE, free = NO_LANE;
	struct lane *lane;
	int probe;

	bpf_for(probe, 0, spares) {
		u32 index = FIRST_SPARE_LANE + ((u64)key + probe) % spares;

		lane = AT(c->lanes, index);
		if (lane->key == key)
			return index;
		if (free == NO_LANE && !lane->load && !lane->team_load && index != c->lane)
			free = index;
	}
	if (free != NO_LANE) {
		lane = AT(c->lanes, free);
		lane->key = key;
		lane->due_at = 0;
		lane->team_tier = NR_TIERS;
	}
	return free;
}

static __always_inline void add_load(struct cpu_state *c, struct task_state *t, s64 load)
{
	__sync_fetch_and_add(&AT(c->lanes, t->lane)->load, load);
	__sync_fetch_and_add(&AT(c->lanes, t->team)->team_load, load);
	__sync_fetch_and_add(&AT(c->tiers, t->tier)->load, load);
}

/* `c` is the CPU of its seat. */
static __always_inline void leave_seat(struct cpu_state *c, struct task_state *t)
{
	t->seated = false;
	add_load(c, t, -(ONE_THREAD + t->weight));
	if (t->counted_weight)
		weigh(t, 0, -t->counted_weight);
	t->counted_weight = 0;
}

__noinline int unseat(struct task_state *t __arg_nonnull)
{
	struct cpu_state *c = entry(&cpu_states, t->cpu);

	if (c && t->seated)
		leave_seat(c, t);
	return 0;
}

/*
 * Sets the thread's lane and team. When the spare lanes run out it lodges in its level's home,
 * where its weight still carries those of its cgroups.
 */
static __always_inline void find_lane(struct cpu_state *c, struct task_state *t, bool plain)
{
	bool common = t->tier == COMMON_TIER;
	u32 lane = t->level, team = LEVEL_LAST;

	if (!plain) {
		if (common && t->group != ROOT_GROUP)
			team = borrow_lane(c, team_key(t->group));
		lane = NO_LANE;
		if (team != NO_LANE) {
			/* Held meanwhile, or it would look free. */
			__sync_fetch_and_add(&AT(c->lanes, team)->team_load, ONE_THREAD);
			lane = borrow_lane(c, t->key);
			__sync_fetch_and_add(&AT(c->lanes, team)->team_load, -ONE_THREAD);
		}
	}
	t->lodger = lane == NO_LANE;
	if (t->lodger) {
		team = LEVEL_LAST;
		lane = t->level = common ? LEVEL_LAST : t->level;
	}
	t->lane = lane;
	t->team = common ? team : lane;
}

/* Chooses the lane on this CPU that suits an unseated thread's class and cgroup. */
__noinline int change_seat(struct cpu_state *c __arg_nonnull, struct task_state *t __arg_nonnull)
{
	struct cpu_state *old = entry(&cpu_states, t->cpu) ?: c;
	s64 lead = t->vtime - AT(old->lanes, t->lane)->floor;
	struct engine_settings *policy = policy_of(t);
	struct class_settings *class = AT(policy->classes, t->id.class);
	u32 old_key = t->key;
	struct lane *lane;

	t->cpu = c->cpu;
	t->class = t->id.class;
	t->generation = t->id.generation;
	t->group = t->kernel ? ROOT_GROUP : t->next_group;
	t->level = t->kernel ? LEVEL_KERNEL : level_on(c->cpu, policy, t->class, t->polls);
	t->tier = policy->weights_first ? COMMON_TIER : t->level;
	t->key = lane_key(t->group, t->class, t->level);
	t->capped = class->ceiling && !t->kernel;
	t->unsettled = false;
	find_lane(c, t, t->kernel ||
		  (t->group == ROOT_GROUP && !t->capped && !(class->flags & PLACED_CLASS)));

	t->share = t->kernel ? KERNEL_SHARE :
		   t->level == LEVEL_POLLING ? POLLING_SHARE : MAX(class->share, 1);

	lane = AT(c->lanes, t->lane);
	lane->level = t->level;
	lane->group = t->group;
	lane->class = t->class;

	/* It keeps its distance from the floor, but takes no large debt into another class. */
	if (t->key != old_key)
		lead = MIN(lead, SLEEPER_CREDIT_NS);
	t->vtime = t->turn = lane->floor + lead;
	return 0;
}

static __always_inline bool seat_still_suits(struct cpu_state *c, struct task_state *t)
{
	if (t->unsettled || t->cpu != c->cpu || t->generation != t->id.generation ||
	    t->class != t->id.class)
		return false;
	if (t->lane < FIRST_SPARE_LANE)
		return !t->lodger;
	/* While it slept, its lanes may have been lent to others. */
	return AT(c->lanes, t->lane)->key == t->key &&
	       (t->team == t->lane || t->team == LEVEL_LAST ||
		AT(c->lanes, t->team)->key == team_key(t->group));
}

/* A team that has been asleep or throttled keeps no more than its credit. */
static __always_inline void limit_credit(struct tier *tier, struct lane *team)
{
	raise_to(&team->team_vtime,
		 tier->floor - TEAM_CREDIT_NS * USUAL_WEIGHT / weight_of(tier->load));
}

/* Counts a thread into this CPU's loads, with the weight that it has now. */
static __always_inline void seat(struct cpu_state *c, struct task_state *t, u32 own_weight,
				 bool contended)
{
	struct lane *lane, *team;
	s64 counted_load;
	bool returns;

	if (unlikely(!seat_still_suits(c, t))) {
		unseat(t);
		change_seat(c, t);
	}
	counted_load = t->seated ? ONE_THREAD + t->weight : 0;
	t->limited = t->capped;
	t->weight = own_weight * WHOLE;
	if (t->group != ROOT_GROUP) {
		/* A thread with a CPU to itself stays out of the sums, which many CPUs share. */
		u32 counted = contended ? own_weight : 0;

		t->weight = weigh(t, own_weight, counted - t->counted_weight);
		t->counted_weight = counted;
	}
	/* Set every time, since a thread that lags a swap may have been here last. */
	lane = AT(c->lanes, t->lane);
	lane->tier = t->tier;
	lane->team = t->team;
	lane->share = t->share;
	lane->limited = t->limited && !t->lodger;

	team = AT(c->lanes, t->team);
	returns = !t->seated && !team->team_load;
	if (ONE_THREAD + t->weight != counted_load)
		add_load(c, t, ONE_THREAD + t->weight - counted_load);
	t->seated = true;
	if (unlikely(team->team_tier != t->tier)) {
		team->team_tier = t->tier;
		team->team_vtime = AT(c->tiers, t->tier)->floor;
	} else if (returns) {
		limit_credit(AT(c->tiers, t->tier), team);
	}
}
