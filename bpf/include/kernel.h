/*
 * The kernel's types, with only the fields that we read. libbpf finds each field by name in the
 * running kernel (CO-RE), so order and omissions do not matter. Names and sizes do.
 */
#pragma once

#include "base.h"

#define TASK_COMM_LEN 16

/* task_struct.__state */
#define TASK_RUNNING 0x0
#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_NEW 0x800

/* task_struct.flags */
#define PF_IDLE 0x2
#define PF_EXITING 0x4
#define PF_WQ_WORKER 0x20
#define PF_FORKNOEXEC 0x40
#define PF_KTHREAD 0x200000
#define PF_NO_SETAFFINITY 0x4000000

/* task_struct.policy */
#define SCHED_NORMAL 0
#define SCHED_FIFO 1
#define SCHED_RR 2
#define SCHED_BATCH 3
#define SCHED_IDLE 5
#define SCHED_DEADLINE 6
#define SCHED_EXT 7

#define RUNTIME_INF U64_MAX /* cfs_bandwidth.quota without a limit */

/* The index of a controller depends on the kernel's configuration. */
enum cgroup_subsys_id { cpu_cgrp_id = 1 };
#define CPU_CGROUP_ID bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cpumask {
	unsigned long bits[128]; /* the real length depends on CONFIG_NR_CPUS */
};

struct bpf_cpumask {
	struct cpumask cpumask;
};

struct kernfs_node {
	const char *name;
	u64 id; /* the cgroup's id, and the inode number of its directory */
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
	int id; /* small and dense within one controller */
	u64 serial_nr;
};

struct cgroup {
	struct cgroup_subsys_state self; /* self.parent->cgroup is the parent */
	int level; /* 0 at the root */
	struct kernfs_node *kn;
	struct cgroup_subsys_state *subsys[16];
	struct cgroup *ancestors[]; /* by level, itself included */
};

struct css_set {
	struct cgroup_subsys_state *subsys[16];
	struct cgroup *dfl_cgrp; /* the cgroup v2 */
};

struct cfs_bandwidth {
	s64 period; /* ns, as are the others */
	u64 quota;
	u64 burst;
};

struct scx_task_group {
	u32 weight;
	u64 bw_period_us;
	u64 bw_quota_us;
};

struct task_group {
	struct cgroup_subsys_state css; /* first in the kernel too, so the pointers are equal */
	struct task_group *parent;
	int idle;
	u32 scx_weight; /* until it moved into `scx` */
	struct scx_task_group scx;
	struct cfs_bandwidth cfs_bandwidth;
};

typedef struct {
	u32 val;
} kuid_t;

struct cred {
	kuid_t uid;
	kuid_t euid;
};

struct cfs_rq {
	struct rq *rq;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
	u64 sum_exec_runtime;
};

struct sched_info {
	unsigned long pcount;
	u64 run_delay;
	u64 last_arrival;
	u64 last_queued;
};

struct sched_ext_entity {
	u32 flags;
	u32 weight; /* 1 to 10000; 100 at nice 0 */
	unsigned long runnable_at; /* jiffies; what the watchdog looks at */
	u64 slice;
	u64 dsq_vtime;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[]; /* by level; the host's comes first */
};

struct list_head {
	struct list_head *next;
	struct list_head *prev;
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	int nr_threads;
	struct list_head thread_head;
};

struct file {
	struct inode *f_inode;
};

struct mm_struct {
	struct file *exe_file;
};

struct thread_info {
	u32 cpu;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	unsigned int flags;
	int prio;
	int static_prio; /* 120 + nice */
	unsigned int policy;
	struct sched_entity se;
	struct sched_ext_entity scx;
	struct sched_info sched_info;
	struct task_group *sched_task_group;
	int nr_cpus_allowed;
	const struct cpumask *cpus_ptr;
	unsigned short migration_disabled;
	void *rcu_blocked_node; /* only with preemptible RCU */
	struct mm_struct *mm;
	int pid; /* the thread */
	int tgid; /* its process */
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct list_head children;
	struct list_head sibling;
	struct list_head thread_node;
	struct signal_struct *signal;
	struct pid *thread_pid;
	unsigned long nvcsw;
	unsigned long nivcsw;
	u64 start_time;
	const struct cred *real_cred;
	const struct cred *cred;
	char comm[TASK_COMM_LEN];
	u64 parent_exec_id;
	u64 self_exec_id;
	struct css_set *cgroups;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

/* The context of SEC("iter/task"). `task` is NULL in the last call. */
struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

/*
 * clang 14 leaves a struct out of BTF if it first meets it behind a member pointer, and libbpf then
 * finds that a kernel function's prototype differs. This function is never loaded; it keeps them in.
 */
union kfunc_arguments {
	struct bpf_cpumask mask;
	struct cgroup cgroup;
	struct task_struct task;
};

static __attribute__((used)) void describe_in_btf(union kfunc_arguments *types) {}

/* Kernel functions. Linux 6.1 has none of them; an object depends only on those that it calls. */

void bpf_rcu_read_lock(void) __ksym;
void bpf_rcu_read_unlock(void) __ksym;

struct task_struct *bpf_task_from_pid(s32 pid) __ksym;
struct task_struct *bpf_task_acquire(struct task_struct *p) __ksym;
void bpf_task_release(struct task_struct *p) __ksym;

struct cgroup *bpf_cgroup_from_id(u64 id) __ksym;
struct cgroup *bpf_cgroup_ancestor(struct cgroup *cgrp, int level) __ksym;
struct cgroup *bpf_cgroup_acquire(struct cgroup *cgrp) __ksym;
void bpf_cgroup_release(struct cgroup *cgrp) __ksym;

struct bpf_cpumask *bpf_cpumask_create(void) __ksym;
void bpf_cpumask_release(struct bpf_cpumask *mask) __ksym;
void bpf_cpumask_clear(struct bpf_cpumask *mask) __ksym;
void bpf_cpumask_set_cpu(u32 cpu, struct bpf_cpumask *mask) __ksym;
void bpf_cpumask_clear_cpu(u32 cpu, struct bpf_cpumask *mask) __ksym;
void bpf_cpumask_copy(struct bpf_cpumask *to, const struct cpumask *from) __ksym;
kernel_bool bpf_cpumask_and(struct bpf_cpumask *to, const struct cpumask *a, const struct cpumask *b) __ksym;
kernel_bool bpf_cpumask_test_cpu(u32 cpu, const struct cpumask *mask) __ksym;
kernel_bool bpf_cpumask_empty(const struct cpumask *mask) __ksym;
kernel_bool bpf_cpumask_intersects(const struct cpumask *a, const struct cpumask *b) __ksym;
kernel_bool bpf_cpumask_subset(const struct cpumask *part, const struct cpumask *whole) __ksym;
u32 bpf_cpumask_first(const struct cpumask *mask) __ksym;
u32 bpf_cpumask_weight(const struct cpumask *mask) __ksym;
u32 bpf_cpumask_any_distribute(const struct cpumask *mask) __ksym;
u32 bpf_cpumask_any_and_distribute(const struct cpumask *a, const struct cpumask *b) __ksym;

#define bpf_cpumask_and(...) AS_BOOL(bpf_cpumask_and(__VA_ARGS__))
#define bpf_cpumask_test_cpu(...) AS_BOOL(bpf_cpumask_test_cpu(__VA_ARGS__))
#define bpf_cpumask_empty(...) AS_BOOL(bpf_cpumask_empty(__VA_ARGS__))
#define bpf_cpumask_intersects(...) AS_BOOL(bpf_cpumask_intersects(__VA_ARGS__))
#define bpf_cpumask_subset(...) AS_BOOL(bpf_cpumask_subset(__VA_ARGS__))
