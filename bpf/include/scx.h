/*
 * The sched_ext interface, the same on Linux 6.12 to 7.3. Functions carry the kernel's current
 * names; where kernels differ, the verifier keeps the one branch that applies.
 */
#pragma once

#include "kernel.h"

#define SCX_SLICE_DFL (20 * NSEC_PER_MSEC)
#define SCX_SLICE_INF U64_MAX

/* sched_ext_ops.flags. An initialiser needs constants; these four are equal on every kernel. */
#define SCX_OPS_KEEP_BUILTIN_IDLE (1ULL << 0)
#define SCX_OPS_ENQ_LAST (1ULL << 1)
#define SCX_OPS_ENQ_EXITING (1ULL << 2)
#define SCX_OPS_SWITCH_PARTIAL (1ULL << 3)

/* Only the names count here. The macros below take the values from the running kernel. */
enum scx_dsq_id_flags { SCX_DSQ_GLOBAL = 1, SCX_DSQ_LOCAL, SCX_DSQ_LOCAL_ON };
enum scx_dsq_iter_flags { SCX_DSQ_ITER_REV = 1 };
enum scx_enq_flags {
	SCX_ENQ_WAKEUP = 1, SCX_ENQ_HEAD, SCX_ENQ_PREEMPT, SCX_ENQ_IMMED, SCX_ENQ_REENQ, SCX_ENQ_LAST
};
enum scx_deq_flags { SCX_DEQ_SLEEP = 1 };
enum scx_wake_flags { SCX_WAKE_FORK = 1, SCX_WAKE_TTWU, SCX_WAKE_SYNC };
enum scx_kick_flags { SCX_KICK_IDLE = 1, SCX_KICK_PREEMPT, SCX_KICK_WAIT };
enum scx_pick_idle_cpu_flags { SCX_PICK_IDLE_CORE = 1 };
enum scx_ent_flags { SCX_TASK_QUEUED = 1 };
enum scx_exit_kind { SCX_EXIT_UNREG = 1, SCX_EXIT_SYSRQ, SCX_EXIT_ERROR };

/* Some vendors' BTF cuts enums to 32 bits. There, use the value that 6.12 to 7.3 share. */
#define WIDE_ENUM(type, name, usual) ({			\
	u64 wide_ = bpf_core_enum_value(type, name);	\
	wide_ >> 32 ? wide_ : (usual);			\
})

#define SCX_DSQ_GLOBAL WIDE_ENUM(enum scx_dsq_id_flags, SCX_DSQ_GLOBAL, 1ULL << 63 | 1)
#define SCX_DSQ_LOCAL WIDE_ENUM(enum scx_dsq_id_flags, SCX_DSQ_LOCAL, 1ULL << 63 | 2)
#define SCX_DSQ_LOCAL_ON WIDE_ENUM(enum scx_dsq_id_flags, SCX_DSQ_LOCAL_ON, 3ULL << 62)
#define SCX_DSQ_ITER_REV bpf_core_enum_value(enum scx_dsq_iter_flags, SCX_DSQ_ITER_REV)
#define SCX_ENQ_WAKEUP bpf_core_enum_value(enum scx_enq_flags, SCX_ENQ_WAKEUP)
#define SCX_ENQ_HEAD bpf_core_enum_value(enum scx_enq_flags, SCX_ENQ_HEAD)
#define SCX_ENQ_PREEMPT WIDE_ENUM(enum scx_enq_flags, SCX_ENQ_PREEMPT, 1ULL << 32)
/* 0 on kernels that lack it. */
#define SCX_ENQ_IMMED (bpf_core_enum_value_exists(enum scx_enq_flags, SCX_ENQ_IMMED) ? \
		       WIDE_ENUM(enum scx_enq_flags, SCX_ENQ_IMMED, 1ULL << 33) : 0)
#define SCX_ENQ_REENQ WIDE_ENUM(enum scx_enq_flags, SCX_ENQ_REENQ, 1ULL << 40)
#define SCX_ENQ_LAST WIDE_ENUM(enum scx_enq_flags, SCX_ENQ_LAST, 1ULL << 41)
#define SCX_DEQ_SLEEP bpf_core_enum_value(enum scx_deq_flags, SCX_DEQ_SLEEP)
#define SCX_WAKE_FORK bpf_core_enum_value(enum scx_wake_flags, SCX_WAKE_FORK)
#define SCX_WAKE_TTWU bpf_core_enum_value(enum scx_wake_flags, SCX_WAKE_TTWU)
#define SCX_WAKE_SYNC bpf_core_enum_value(enum scx_wake_flags, SCX_WAKE_SYNC)
#define SCX_KICK_IDLE bpf_core_enum_value(enum scx_kick_flags, SCX_KICK_IDLE)
#define SCX_KICK_PREEMPT bpf_core_enum_value(enum scx_kick_flags, SCX_KICK_PREEMPT)
#define SCX_KICK_WAIT bpf_core_enum_value(enum scx_kick_flags, SCX_KICK_WAIT)
#define SCX_PICK_IDLE_CORE bpf_core_enum_value(enum scx_pick_idle_cpu_flags, SCX_PICK_IDLE_CORE)
#define SCX_TASK_QUEUED bpf_core_enum_value(enum scx_ent_flags, SCX_TASK_QUEUED)
#define SCX_EXIT_UNREG bpf_core_enum_value(enum scx_exit_kind, SCX_EXIT_UNREG)
#define SCX_EXIT_SYSRQ bpf_core_enum_value(enum scx_exit_kind, SCX_EXIT_SYSRQ)
#define SCX_EXIT_ERROR bpf_core_enum_value(enum scx_exit_kind, SCX_EXIT_ERROR)

/* Callbacks */

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct scx_exit_info {
	enum scx_exit_kind kind;
	s64 exit_code;
	const char *reason;
	char *msg;
	char *dump;
};

struct scx_init_task_args {
	bool fork; /* false for a task that is older than the scheduler */
	struct cgroup *cgroup;
};

struct scx_exit_task_args {
	bool cancelled;
};

struct scx_cgroup_init_args {
	u32 weight;
};

struct scx_cpu_release_args {
	struct task_struct *task;
};

struct rt_rq {
	int rt_queued;
};

struct sched_dl_entity {
	u64 dl_runtime;
};

struct dl_rq {
	unsigned int dl_nr_running;
};

struct scx_rq {
	u32 nr_running;
};

struct rq {
	struct task_struct *curr;
	int cpu;
	struct rt_rq rt;
	struct dl_rq dl;
	struct scx_rq scx;
	struct sched_dl_entity ext_server; /* from 7.0: our share beside real-time threads */
};

#pragma clang attribute pop

/* libbpf 1.3 refuses a member that the kernel lacks, even an unused one. Add none from after 6.12. */
struct sched_ext_ops {
	s32 (*select_cpu)(struct task_struct *p, s32 prev_cpu, u64 wake_flags);
	void (*enqueue)(struct task_struct *p, u64 enq_flags);
	void (*dequeue)(struct task_struct *p, u64 deq_flags);
	void (*dispatch)(s32 cpu, struct task_struct *prev);
	void (*tick)(struct task_struct *p);
	void (*runnable)(struct task_struct *p, u64 enq_flags);
	void (*running)(struct task_struct *p);
	void (*stopping)(struct task_struct *p, bool runnable);
	void (*quiescent)(struct task_struct *p, u64 deq_flags);
	bool (*yield)(struct task_struct *from, struct task_struct *to);
	void (*set_weight)(struct task_struct *p, u32 weight);
	void (*set_cpumask)(struct task_struct *p, const struct cpumask *mask);
	void (*update_idle)(s32 cpu, bool idle);
	void (*cpu_release)(s32 cpu, struct scx_cpu_release_args *args); /* 7.3 logs it as deprecated */
	s32 (*init_task)(struct task_struct *p, struct scx_init_task_args *args);
	void (*exit_task)(struct task_struct *p, struct scx_exit_task_args *args);
	void (*enable)(struct task_struct *p);
	void (*disable)(struct task_struct *p);
	s32 (*cgroup_init)(struct cgroup *cgrp, struct scx_cgroup_init_args *args);
	void (*cgroup_exit)(struct cgroup *cgrp);
	void (*cgroup_move)(struct task_struct *p, struct cgroup *from, struct cgroup *to);
	void (*cgroup_set_weight)(struct cgroup *cgrp, u32 weight);
	void (*cpu_online)(s32 cpu);
	void (*cpu_offline)(s32 cpu);
	s32 (*init)(void);
	void (*exit)(struct scx_exit_info *info);
	u32 dispatch_max_batch;
	u64 flags;
	u32 timeout_ms;
	u32 exit_dump_len;
	char name[128];
};

/* `void BPF_STRUCT_OPS(my_enqueue, struct task_struct *p, u64 enq_flags) { ... }` */
#define BPF_STRUCT_OPS(name, ...) SEC("struct_ops/" #name) BPF_PROG(name, ##__VA_ARGS__)
#define BPF_STRUCT_OPS_SLEEPABLE(name, ...) SEC("struct_ops.s/" #name) BPF_PROG(name, ##__VA_ARGS__)
#define SCX_OPS_DEFINE(name, ...) SEC(".struct_ops.link") struct sched_ext_ops name = { __VA_ARGS__ }

/* Functions that every kernel has */

struct bpf_iter_scx_dsq { u64 opaque[6]; };

s32 scx_bpf_create_dsq(u64 dsq, s32 node) __ksym;
void scx_bpf_destroy_dsq(u64 dsq) __ksym;
s32 scx_bpf_dsq_nr_queued(u64 dsq) __ksym;
u32 scx_bpf_dispatch_nr_slots(void) __ksym;
int bpf_iter_scx_dsq_new(struct bpf_iter_scx_dsq *it, u64 dsq, u64 flags) __ksym;
struct task_struct *bpf_iter_scx_dsq_next(struct bpf_iter_scx_dsq *it) __ksym;
void bpf_iter_scx_dsq_destroy(struct bpf_iter_scx_dsq *it) __ksym;
u32 scx_bpf_reenqueue_local(void) __ksym; /* from cpu_release only */

s32 scx_bpf_select_cpu_dfl(struct task_struct *p, s32 prev_cpu, u64 wake_flags, bool *idle) __ksym;
void scx_bpf_kick_cpu(s32 cpu, u64 flags) __ksym;
kernel_bool scx_bpf_test_and_clear_cpu_idle(s32 cpu) __ksym;
s32 scx_bpf_pick_idle_cpu(const struct cpumask *allowed, u64 flags) __ksym;
s32 scx_bpf_pick_any_cpu(const struct cpumask *allowed, u64 flags) __ksym;
const struct cpumask *scx_bpf_get_idle_cpumask(void) __ksym;
const struct cpumask *scx_bpf_get_idle_smtmask(void) __ksym;
void scx_bpf_put_idle_cpumask(const struct cpumask *mask) __ksym;
const struct cpumask *scx_bpf_get_online_cpumask(void) __ksym;
void scx_bpf_put_cpumask(const struct cpumask *mask) __ksym;
u32 scx_bpf_nr_cpu_ids(void) __ksym;
void scx_bpf_cpuperf_set(s32 cpu, u32 performance) __ksym; /* 0 to 1024 */

s32 scx_bpf_task_cpu(const struct task_struct *p) __ksym;
kernel_bool scx_bpf_task_running(const struct task_struct *p) __ksym;
struct cgroup *scx_bpf_task_cgroup(struct task_struct *p) __ksym; /* release it */

#define scx_bpf_test_and_clear_cpu_idle(...) AS_BOOL(scx_bpf_test_and_clear_cpu_idle(__VA_ARGS__))
#define scx_bpf_task_running(...) AS_BOOL(scx_bpf_task_running(__VA_ARGS__))

/* Ejects the scheduler, with a printf-style reason. */
#define scx_bpf_error(...) WITH_FORMAT(scx_bpf_error_bstr, __VA_ARGS__)
void scx_bpf_error_bstr(char *format, u64 *args, u32 size) __ksym;

#include "scx_compat.h"
