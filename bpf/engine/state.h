/* SPDX-License-Identifier: GPL-2.0 */
/* What the engine remembers about each thread and each CPU. */
#pragma once

#include "classify.h"
#include "intf.h"
#include "scx.h"

#define MIN(a, b) ({ typeof(a) min_a = (a), min_b = (b); min_a < min_b ? min_a : min_b; })
#define MAX(a, b) ({ typeof(a) max_a = (a), max_b = (b); max_a > max_b ? max_a : max_b; })
#define BIT(n) (1ULL << (n))
#define CACHE_LINE 64

/* A lower level runs first. */
enum level {
	LEVEL_KERNEL,     /* kernel threads bound to one CPU */
	LEVEL_FIRST_CALL, /* a class on the CPUs that it has first call on */
	LEVEL_CLASSES,    /* plus the index of any class but the last */
	LEVEL_POLLING = LEVEL_CLASSES + MAX_CLASSES - 1, /* boosted, but only looping on a yield */
	LEVEL_LAST,
	NO_LEVEL,
};

/* Weights divide the time of a tier. Each level is one, unless weights come first. */
enum { COMMON_TIER = NO_LEVEL, NR_TIERS };

/* The lanes below FIRST_SPARE_LANE are each level's home; lanes.h lends out the others. */
enum { FIRST_SPARE_LANE = NO_LEVEL, MAX_LANES = 64, NO_LANE = MAX_LANES, INBOX, SPILL };

/* Long enough to count as having run, short enough to be no favour. */
#define TOKEN_TURN_NS (100 * NSEC_PER_USEC)

/* A load counts threads in its high bits and sums their weights below, so one atomic adds both. */
#define ONE_THREAD BIT(48)
#define threads_in(load) ((load) / ONE_THREAD)
#define weight_of(load) ((load) % ONE_THREAD)

/* The queue of one class and one cgroup on one CPU. */
struct lane {
	u32 key;
	u32 group;
	u8 class, level, tier, team;
	bool limited; /* by cpu.max or a ceiling */
	u32 share;
	u64 load;
	u64 floor;  /* the virtual time that its threads have reached */
	u64 due_at; /* on the CPU's `busy` clock: when the guaranteed share is owed again */

	/* Lanes compete as teams: each by itself or, if weights come first, a cgroup's together. */
	u64 team_load;
	u64 team_vtime;
	u8 team_tier; /* whose clock that is on */
};

struct tier {
	u64 load;
	u64 floor;  /* the virtual time that its teams have reached */
	u64 served; /* since `balanced_at` */
	u64 balanced_at;
	u64 pace; /* the fraction of this CPU that it got lately */
};

/* Written under the CPU's runqueue lock, except for the loads, `running` and `mail_at`. */
struct cpu_state {
	struct cpu_counters counters;
	u32 cpu;
	u32 helper;  /* the idle CPU that was woken to take what waits here, else this one */
	u8 running;  /* level; NO_LEVEL when idle or taken by a real-time thread */
	u8 lane;     /* of the running thread, or NO_LANE */
	u8 previous; /* level of the last turn */
	u8 handed;   /* level of a thread that waits in the local queue, or NO_LEVEL */
	u8 kernel_streak;
	bool overtaken;   /* a higher level has arrived after the handed thread */
	bool hog;         /* the running thread has outlasted a turn without sleeping */
	bool decided;     /* dispatch has run since its turn began */
	bool yielded;     /* and so ended its turn */
	bool rethink;     /* the next dispatch may cut the running slice short */
	bool urgent;      /* because a higher class woke */
	bool interlude;   /* a kernel thread cuts in, so the displaced thread stays here */
	bool in_order;    /* what runs next was first in line here */
	bool grant_is_share;
	bool rescuing;    /* the patrol has more to do here at its next visit */
	u32 grant_ns;     /* if not 0, the length of the next turn */
	u32 arrivals, dispatches, balances;
	u32 dispatches_at_patrol, silent_rounds;
	u64 busy_at_patrol;
	u64 queued;       /* bit per lane that may hold a thread */
	u64 movable;      /* and one that may run elsewhere */
	u64 busy;         /* clock of the time spent running our threads */
	u64 pulled_at;    /* on that clock */
	u64 mail_at;      /* jiffies; 0 if the inbox is known to be empty */
	u64 turn_ends_at, release_at, alarm_at; /* monotonic time; 0 for never */
	struct tier tiers[NR_TIERS];
	struct lane lanes[MAX_LANES];
};

/* What other CPUs look at often, kept apart from what changes at every switch. */
struct notice {
	u8 waiting; /* best level that another CPU could take from this one */
	bool offline;
	u64 refusing_until, reserved_until; /* jiffies */
} __attribute__((aligned(CACHE_LINE)));

struct task_state {
	struct identity id;
	u64 group_serial;
	u32 next_group; /* becomes `group` when it next takes a seat */

	/* Its seat. It counts in these loads from waking until it sleeps or moves. */
	bool seated, lodger;
	bool unsettled; /* something has changed that may call for another seat */
	bool capped;    /* by its class's ceiling */
	bool limited;   /* by that, or by cpu.max */
	u8 lane, team, tier, level, class;
	u16 cpu;
	u32 generation, group, key, share;
	u32 weight;         /* with the cgroups' weights folded in */
	u32 counted_weight; /* what it adds to its cgroup's sum */

	bool kernel, hog, polls, handed;
	bool placed;   /* select_cpu has just looked for a better CPU */
	bool stranded; /* its affinity leaves it no CPU that suits its class */
	bool ushered;  /* the patrol is seeing it out of an RCU read-side section */
	bool rescued;  /* the patrol put it in a local queue, for a token turn */
	s64 slice_left;
	u64 vtime;
	u64 turn;    /* its place in the lane: the virtual time at which its slice began */
	u64 runtime; /* how much of its CPU time has been charged */
	u64 woke_at, yielded_at;  /* on that clock */
	u64 slept_at, weighed_at; /* jiffies */
	u64 polled;
};

const volatile u32 nr_cpus = 1;

struct engine_settings settings[2];
struct notice notices[MAX_CPUS];
struct exit_record exit_record;

/* Python reads constants from BTF, which has only the enums that something uses. */
enum engine_limits describe_limits;
enum class_flags describe_flags;
u64 jiffy_ns = 4 * NSEC_PER_MSEC; /* until the patrol has measured it */

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu_state);
} cpu_states SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct surroundings);
} surroundings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_state);
} task_states SEC(".maps");

/* Proves to the verifier what the code already ensures. */
static __always_inline u64 below(u64 index, u64 size)
{
	barrier_var(index);
	if (!(size & (size - 1)))
		index &= size - 1;
	else if (index >= size)
		index = 0;
	barrier_var(index);
	return index;
}

#define AT(array, index) (&(array)[below(index, ARRAY_SIZE(array))])

static __always_inline void *entry(void *map, u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

static __always_inline struct task_state *state_of(struct task_struct *p)
{
	return bpf_task_storage_get(&task_states, p, NULL, 0);
}

/* Whether it is still in an RCU read-side section in which it was preempted. */
static __always_inline bool blocks_rcu(struct task_struct *p)
{
	return bpf_core_field_exists(p->rcu_blocked_node) && PROBE_READ(*(u64 *)&p->rcu_blocked_node);
}

/* The policy that gave this thread its class, which lags a swap until the thread is next seen. */
static __always_inline struct engine_settings *policy_of(struct task_state *t)
{
	return AT(settings, t->id.generation & 1);
}

static __always_inline struct class_settings *class_of(struct task_state *t)
{
	return AT(policy_of(t)->classes, t->id.class);
}

static __always_inline struct class_settings *class_in_force(u32 class)
{
	return AT(AT(settings, generation & 1)->classes, class);
}

static __always_inline bool is_busy(struct cpu_state *c)
{
	return c->lane != NO_LANE || c->queued;
}

/* Virtual times may wrap. */
static __always_inline void raise_to(u64 *vtime, u64 least)
{
	if ((s64)(least - *vtime) > 0)
		*vtime = least;
}

static __always_inline bool has_cpu(struct cpu_set *set, u32 cpu)
{
	return *AT(set->words, cpu / 64) >> cpu % 64 & 1;
}

/* Newer kernels spend memory on each queue for each CPU, so large hosts get fewer. */
static __always_inline u32 nr_lanes(void)
{
	return nr_cpus <= 128 ? MAX_LANES : 40;
}

static __always_inline u64 queue_id(u32 cpu, u32 lane)
{
	return (u64)cpu << 8 | lane;
}

static __always_inline u32 lowest_bit(u64 bits)
{
	/* Multiplying a single bit by this de Bruijn sequence leaves a unique top six bits. */
	static const u8 positions[64] = {
		0, 1, 2, 53, 3, 7, 54, 27, 4, 38, 41, 8, 34, 55, 48, 28,
		62, 5, 39, 46, 44, 42, 22, 9, 24, 35, 59, 56, 49, 18, 29, 11,
		63, 52, 6, 26, 37, 40, 33, 47, 61, 45, 43, 21, 23, 58, 17, 10,
		51, 25, 36, 32, 60, 20, 57, 16, 50, 31, 19, 15, 30, 14, 13, 12,
	};

	return positions[(bits & -bits) * 0x022fdd63cc95386dULL >> 58];
}

static __always_inline u32 pop_bit(u64 *bits)
{
	u64 all = *bits;

	*bits = all & (all - 1);
	return lowest_bit(all);
}

/*
 * The may_goto instruction, spelt out for clang before 19. It satisfies the verifier that a loop
 * ends, without the calls into the kernel that bpf_for makes on every round.
 */
static __always_inline bool may_loop(void)
{
	asm goto("0: .byte 0xe5, 0; .long ((%l[spent] - 0b) / 8 - 1) & 0xffff; .short 0" :::: spent);
	return true;
spent:
	return false;
}

/* `index` takes the position of each bit that is set. */
#define for_each_bit(index, bits) while ((bits) && may_loop() && (index = pop_bit(&(bits)), true))
