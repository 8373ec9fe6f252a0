/*
 * sched_ext functions that kernels spell differently. Included by scx.h.
 *
 * libbpf drops the last `___suffix` of a name before it looks in the kernel, and leaves a weak
 * function NULL if the kernel lacks it or declares it otherwise.
 */
#pragma once

#define OPTIONAL __ksym __weak

/* Calls the function `newer` where the kernel has it, else `older`. */
#define EITHER(newer, older, ...) (bpf_ksym_exists(newer) ? newer(__VA_ARGS__) : older(__VA_ARGS__))

/* 6.12 */
void scx_bpf_dispatch(struct task_struct *p, u64 dsq, u64 slice, u64 flags) OPTIONAL;
void scx_bpf_dispatch_vtime(struct task_struct *p, u64 dsq, u64 slice, u64 vtime, u64 flags) OPTIONAL;
kernel_bool scx_bpf_consume(u64 dsq) OPTIONAL;
kernel_bool scx_bpf_dispatch_from_dsq(struct bpf_iter_scx_dsq *it, struct task_struct *p, u64 dsq, u64 flags) OPTIONAL;
kernel_bool scx_bpf_dispatch_vtime_from_dsq(struct bpf_iter_scx_dsq *it, struct task_struct *p, u64 dsq, u64 flags) OPTIONAL;
void scx_bpf_dispatch_from_dsq_set_slice(struct bpf_iter_scx_dsq *it, u64 slice) OPTIONAL;
void scx_bpf_dispatch_from_dsq_set_vtime(struct bpf_iter_scx_dsq *it, u64 vtime) OPTIONAL;
struct rq *scx_bpf_cpu_rq(s32 cpu) OPTIONAL;

/* 6.13 renamed those. 7.3 still has these forms, beside others that only sub-schedulers need. */
void scx_bpf_dsq_insert___k(struct task_struct *p, u64 dsq, u64 slice, u64 flags) OPTIONAL;
void scx_bpf_dsq_insert_vtime___k(struct task_struct *p, u64 dsq, u64 slice, u64 vtime, u64 flags) OPTIONAL;
kernel_bool scx_bpf_dsq_move_to_local___k(u64 dsq) OPTIONAL;
kernel_bool scx_bpf_dsq_move___k(struct bpf_iter_scx_dsq *it, struct task_struct *p, u64 dsq, u64 flags) OPTIONAL;
kernel_bool scx_bpf_dsq_move_vtime___k(struct bpf_iter_scx_dsq *it, struct task_struct *p, u64 dsq, u64 flags) OPTIONAL;
void scx_bpf_dsq_move_set_slice___k(struct bpf_iter_scx_dsq *it, u64 slice) OPTIONAL;
void scx_bpf_dsq_move_set_vtime___k(struct bpf_iter_scx_dsq *it, u64 vtime) OPTIONAL;

/* Later additions */
u64 scx_bpf_now___k(void) OPTIONAL;
struct task_struct *scx_bpf_cpu_curr___k(s32 cpu) OPTIONAL;
bool scx_bpf_task_set_slice___k(struct task_struct *p, u64 slice) OPTIONAL;
bool scx_bpf_task_set_dsq_vtime___k(struct task_struct *p, u64 vtime) OPTIONAL;

#define scx_bpf_dsq_insert(p, dsq, slice, flags) \
	EITHER(scx_bpf_dsq_insert___k, scx_bpf_dispatch, p, dsq, slice, flags)
#define scx_bpf_dsq_insert_vtime(p, dsq, slice, vtime, flags) \
	EITHER(scx_bpf_dsq_insert_vtime___k, scx_bpf_dispatch_vtime, p, dsq, slice, vtime, flags)
#define scx_bpf_dsq_move_to_local(dsq) \
	AS_BOOL(EITHER(scx_bpf_dsq_move_to_local___k, scx_bpf_consume, dsq))

/* For use inside `bpf_for_each(scx_dsq, p, dsq, 0)`, where `it` is BPF_FOR_EACH_ITER. */
#define scx_bpf_dsq_move(it, p, dsq, flags) \
	AS_BOOL(EITHER(scx_bpf_dsq_move___k, scx_bpf_dispatch_from_dsq, it, p, dsq, flags))
#define scx_bpf_dsq_move_vtime(it, p, dsq, flags) \
	AS_BOOL(EITHER(scx_bpf_dsq_move_vtime___k, scx_bpf_dispatch_vtime_from_dsq, it, p, dsq, flags))
#define scx_bpf_dsq_move_set_slice(it, slice) \
	EITHER(scx_bpf_dsq_move_set_slice___k, scx_bpf_dispatch_from_dsq_set_slice, it, slice)
#define scx_bpf_dsq_move_set_vtime(it, vtime) \
	EITHER(scx_bpf_dsq_move_set_vtime___k, scx_bpf_dispatch_from_dsq_set_vtime, it, vtime)

/* A cheap clock in ns. CPUs may disagree slightly, and it is not the clock of bpf_timer. */
#define scx_bpf_now() EITHER(scx_bpf_now___k, bpf_ktime_get_ns)

static __always_inline struct task_struct *scx_bpf_cpu_curr(s32 cpu)
{
	struct rq *rq;

	if (bpf_ksym_exists(scx_bpf_cpu_curr___k))
		return scx_bpf_cpu_curr___k(cpu);
	rq = scx_bpf_cpu_rq(cpu);
	return rq ? rq->curr : NULL;
}

static __always_inline void scx_bpf_task_set_slice(struct task_struct *p, u64 slice)
{
	if (bpf_ksym_exists(scx_bpf_task_set_slice___k))
		scx_bpf_task_set_slice___k(p, slice);
	else
		p->scx.slice = slice;
}

static __always_inline void scx_bpf_task_set_dsq_vtime(struct task_struct *p, u64 vtime)
{
	if (bpf_ksym_exists(scx_bpf_task_set_dsq_vtime___k))
		scx_bpf_task_set_dsq_vtime___k(p, vtime);
	else
		p->scx.dsq_vtime = vtime;
}
