/* SPDX-License-Identifier: GPL-2.0 */
/*
 * cgroup weights and limits, and class ceilings.
 *
 * Settings are read from the kernel's task_group while its threads run. That works on kernels
 * with no callback for cpu.max, and sees a change within a tick.
 */
#pragma once

#include "state.h"

enum { ROOT_GROUP = 0, MAX_GROUP_DEPTH = 16, DEFAULT_WEIGHT = 100 };

#define CEILING_PERIOD_NS (100 * NSEC_PER_MSEC)
#define UNLIMITED ((s64)BIT(62))

struct group {
	u64 address; /* of the task_group, which lives as long as it has threads */
	u64 serial;
	u64 read_at; /* jiffies */
	u32 parent;
	u32 weight;
	bool limited;
	s32 active[NR_TIERS];  /* the weights of its runnable threads and children */
	s32 offered[NR_TIERS]; /* what it adds to its parent's sum */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_GROUPS);
	__type(key, u32);
	__type(value, struct group);
} groups SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_GROUPS);
	__type(key, u32);
	__type(value, struct group_limit);
} limits SEC(".maps");

u32 highest_group;
struct budget ceilings[MAX_CLASSES];

static __always_inline void set_rate(struct budget *budget, u64 quota_ns, u64 period_ns)
{
	if (budget->quota_ns == quota_ns && budget->period_ns == period_ns)
		return;
	budget->quota_ns = quota_ns;
	budget->period_ns = period_ns;
	/* A debt run up at the old rate must not outlast a raise. */
	budget->paid_until = MIN(budget->paid_until, bpf_ktime_get_ns());
}

/* Using `ran` takes ran * period / quota to pay for. Up to one period can be saved up. */
static __always_inline void spend(struct budget *budget, u64 ran, u64 now)
{
	u64 cost, paid;

	if (!budget->quota_ns)
		return;
	cost = ran * (budget->period_ns >> 10) / (budget->quota_ns >> 10);
	if (budget->paid_until + budget->period_ns < now)
		budget->paid_until = now - budget->period_ns;
	paid = __sync_fetch_and_add(&budget->paid_until, cost) + cost;
	if (paid > now)
		budget->throttled_ns += MIN(cost, paid - now);
}

/* CPU time in hand or, if negative, the time until there is some. */
static __always_inline s64 in_hand(struct budget *budget, u64 now)
{
	s64 saved = now - budget->paid_until;

	if (!budget->quota_ns)
		return UNLIMITED;
	if (saved < 0)
		return saved;
	return MIN((u64)saved, budget->period_ns) * (budget->quota_ns >> 10) /
	       (budget->period_ns >> 10);
}

__noinline int read_group_settings(struct group *g __arg_nonnull, u32 id)
{
	struct task_group *tg = bpf_core_cast((void *)g->address, struct task_group);
	struct group_limit *limit = entry(&limits, id);
	u64 quota = RUNTIME_INF, period = 0;

	if (!limit)
		return 0;
	if (bpf_core_field_exists(tg->cfs_bandwidth.quota)) {
		quota = tg->cfs_bandwidth.quota;
		period = tg->cfs_bandwidth.period;
	} else if (bpf_core_field_exists(tg->scx.bw_quota_us)) {
		quota = MIN(tg->scx.bw_quota_us, BIT(50)) * NSEC_PER_USEC;
		period = tg->scx.bw_period_us * NSEC_PER_USEC;
	}
	g->limited = quota < period * nr_cpus;
	set_rate(&limit->budget, g->limited ? quota : 0, period);

	if (bpf_core_field_exists(tg->idle) && tg->idle > 0)
		g->weight = 1;
	else if (bpf_core_field_exists(tg->scx.weight))
		g->weight = tg->scx.weight;
	else if (bpf_core_field_exists(tg->scx_weight))
		g->weight = tg->scx_weight;
	else
		g->weight = DEFAULT_WEIGHT;
	g->read_at = bpf_jiffies64();
	return 0;
}

/* NULL for the root, which has neither a weight nor a limit. */
static __always_inline struct group *fresh_group(u32 id)
{
	struct group *g = id == ROOT_GROUP ? NULL : entry(&groups, id);

	if (g && g->read_at != bpf_jiffies64())
		read_group_settings(g, id);
	return g;
}

/* Enters a task_group and its ancestors in `groups`, and returns the index of the innermost. */
__noinline u32 enrol_group(u64 address)
{
	u32 innermost = ROOT_GROUP, child = ROOT_GROUP;
	int step;

	bpf_for(step, 0, BIT(20)) {
		struct task_group *tg = bpf_core_cast((void *)address, struct task_group);
		struct group *g, *inner = entry(&groups, child);
		u64 own_address = address;
		struct group_limit *limit;
		u32 id = tg->css.id;

		address = PROBE_READ(*(u64 *)&tg->parent);
		if (!address || !inner)
			break;
		g = entry(&groups, id);
		limit = entry(&limits, id);
		/* Skipping the deepest, never the outer ones, leaves no way to nest out of a limit. */
		if (id == ROOT_GROUP || !g || !limit || tg->css.cgroup->level > MAX_GROUP_DEPTH)
			continue;
		if (g->serial != tg->css.serial_nr) {
			*limit = (struct group_limit){ .cgroup_id = tg->css.cgroup->kn->id };
			g->address = own_address;
			g->parent = ROOT_GROUP;
			g->read_at = 0;
			g->serial = tg->css.serial_nr;
		}
		if (id > highest_group)
			highest_group = id;
		if (child == ROOT_GROUP)
			innermost = id;
		else
			inner->parent = id;
		child = id;
	}
	return innermost;
}

static __always_inline void follow_group(struct task_struct *p, struct task_state *t)
{
	u64 serial;

	if (!bpf_core_field_exists(p->sched_task_group))
		return;
	serial = p->sched_task_group->css.serial_nr;
	if (unlikely(serial != t->group_serial)) {
		t->next_group = enrol_group(PROBE_READ(*(u64 *)&p->sched_task_group));
		t->group_serial = serial;
		t->unsettled = true;
	}
}

/*
 * Adds `change` to the runnable weight of a thread's group, notes whether a limit lies over it,
 * and returns the weight with which it meets threads of the root:
 *
 *	weight / group's sum * group's weight / parent's sum * ... * outermost group's weight
 */
__noinline u32 weigh(struct task_state *t __arg_nonnull, u32 weight, s32 change)
{
	u64 part = WHOLE;
	u32 id = t->group;
	int depth;

	bpf_for(depth, 0, MAX_GROUP_DEPTH) {
		struct group *g = fresh_group(id);
		s32 *offered, active, offer;

		if (!g)
			break;
		if (change)
			__sync_fetch_and_add(AT(g->active, t->tier), change);
		active = *AT(g->active, t->tier);
		offered = AT(g->offered, t->tier);
		/* Two CPUs may race to a stale offer; the next walk mends it. */
		offer = active > 0 ? g->weight : 0;
		change = offer == *offered ? 0 : offer - __sync_lock_test_and_set(offered, offer);
		part = part * weight / (u32)MAX(active, (s32)weight);
		weight = g->weight;
		t->limited |= g->limited;
		id = g->parent;
	}
	return MAX(part * weight, 64);
}

/* Spends `ran` from every budget over a group and class, and returns the tightest `in_hand`. */
__noinline s64 draw_on_budgets(u32 id, u32 class, u64 ran)
{
	struct budget *ceiling = AT(ceilings, class);
	u64 now = bpf_ktime_get_ns();
	s64 least;
	int depth;

	set_rate(ceiling, class_in_force(class)->ceiling * CEILING_PERIOD_NS / WHOLE,
		 CEILING_PERIOD_NS);
	if (ran)
		spend(ceiling, ran, now);
	least = in_hand(ceiling, now);
	bpf_for(depth, 0, MAX_GROUP_DEPTH) {
		struct group *g = fresh_group(id);
		struct group_limit *limit = entry(&limits, id);

		if (!g || !limit)
			break;
		if (ran)
			spend(&limit->budget, ran, now);
		least = MIN(least, in_hand(&limit->budget, now));
		id = g->parent;
	}
	return least;
}

/* For a lane or a thread. */
#define allowance(of) ((of)->limited ? draw_on_budgets((of)->group, (of)->class, 0) : UNLIMITED)
