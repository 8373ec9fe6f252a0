/* SPDX-License-Identifier: GPL-2.0 */
/* The engine's contract with Python. rules.h holds the classifier's part. */
#pragma once

#include "base.h"
#include "rules.h"

enum engine_limits {
	MAX_CPUS = 1024,
	MAX_GROUPS = 16384, /* cgroups with the cpu controller; further ones count as their parent */
	WHOLE = 1 << 16,    /* fractions are in units of 1 / WHOLE */
};

struct cpu_set {
	u64 words[MAX_CPUS / 64];
};

enum class_flags {
	CLASS_PREEMPTS = 1 << 0,
	CLASS_CONFINED = 1 << 1,       /* to `cpus` */
	CLASS_HAS_FIRST_CALL = 1 << 2, /* on `first_call` */
	CLASS_RESERVES_CORES = 1 << 3,
	CLASS_AVOIDS_RESERVED = 1 << 4,
};

struct class_settings {
	u32 slice_ns;
	u32 flags;
	u32 share;   /* guaranteed, as a fraction of each CPU; at least 1 */
	u32 ceiling; /* in CPUs, as a fraction that may exceed WHOLE; 0 for none */
	struct cpu_set cpus;
	struct cpu_set first_call;
};

/* Global `settings[2]`. Bank `generation & 1` is in force; a swap fills the other first. */
struct engine_settings {
	u32 nr_classes;
	u32 weights_first;
	struct class_settings classes[MAX_CLASSES];
};

/*
 * Array map `surroundings`, filled before attaching. It, `cpu_states` and `alarms` are sized to
 * the constant `nr_cpus`: the highest possible CPU, plus one.
 */
struct surroundings {
	/* How many of the first entries of `nearest` share this CPU's core, last cache and node. */
	u16 in_core, in_cache, in_node;
	/* All `nr_cpus` CPUs, this one first. Equally near ones count on from it, wrapping. */
	u16 nearest[MAX_CPUS];
};

/* The start of each value of the array map `cpu_states`. Counts run on across swaps. */
struct cpu_counters {
	u64 runtime_ns[MAX_CLASSES];
	u64 preemptions[MAX_CLASSES]; /* times that a thread of the class asked for one on waking */
	u64 rescues;                  /* threads run out of turn so that the watchdog stays quiet */
};

/* CPU time that may be used at a steady rate. Times are CLOCK_MONOTONIC. */
struct budget {
	u64 quota_ns; /* per period; 0 for no limit */
	u64 period_ns;
	u64 paid_until;   /* throttled while this lies ahead; if recent, the limit binds */
	u64 throttled_ns; /* in total */
};

/*
 * Array map `limits`, indexed by the cpu controller's id for a cgroup: the low indices are the
 * ones in use, up to the global `highest_group`. An entry outlives its cgroup.
 *
 * Limits and weights are read from the kernel's `struct task_group`. `cpu.max` is enforced if
 * that has `cfs_bandwidth.quota` or `scx.bw_quota_us`.
 */
struct group_limit {
	u64 cgroup_id;
	struct budget budget;
};

/* Global `exit_record`. */
struct exit_record {
	u32 kind; /* the kernel's enum scx_exit_kind; 0 while the engine runs */
	char reason[128];
	char message[1024];
};
