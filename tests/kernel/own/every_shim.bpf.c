/* A scheduler that calls every shim and reads every enum of scx.h, for each verifier to judge. */
#include "scx.h"

char LICENSE[] SEC("license") = "GPL";

enum { ARRIVED, SORTED };

u64 dsq_global, dsq_local, dsq_local_on, enq_preempt, enq_head;
u64 other_enums, moved, seen_running, quota;

s32 BPF_STRUCT_OPS(shims_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	s32 cpu;

	if (scx_bpf_test_and_clear_cpu_idle(prev_cpu))
		return prev_cpu;
	cpu = scx_bpf_pick_idle_cpu(p->cpus_ptr, SCX_PICK_IDLE_CORE);
	return cpu < 0 ? scx_bpf_pick_any_cpu(p->cpus_ptr, 0) : cpu;
}

void BPF_STRUCT_OPS(shims_enqueue, struct task_struct *p, u64 enq_flags)
{
	struct task_struct *current = scx_bpf_cpu_curr(scx_bpf_task_cpu(p));
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();

	if (current && current->pid)
		seen_running++;
	scx_bpf_dsq_insert(p, ARRIVED, SCX_SLICE_DFL, enq_flags);
	if (bpf_cpumask_test_cpu(scx_bpf_task_cpu(p), idle) || !scx_bpf_task_running(p))
		scx_bpf_kick_cpu(scx_bpf_task_cpu(p), SCX_KICK_IDLE);
	scx_bpf_put_idle_cpumask(idle);
}

void BPF_STRUCT_OPS(shims_dispatch, s32 cpu, struct task_struct *prev)
{
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, ARRIVED, 0) {
		scx_bpf_dsq_move_set_vtime(BPF_FOR_EACH_ITER, scx_bpf_now());
		scx_bpf_dsq_move_vtime(BPF_FOR_EACH_ITER, p, SORTED, 0);
	}
	bpf_for_each(scx_dsq, p, SORTED, 0) {
		if (!bpf_cpumask_test_cpu(cpu, p->cpus_ptr) || scx_bpf_task_cpu(p) != cpu)
			continue;
		scx_bpf_dsq_move_set_slice(BPF_FOR_EACH_ITER, NSEC_PER_MSEC);
		if (scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0)) {
			moved++;
			return;
		}
	}
	if (scx_bpf_dsq_nr_queued(SORTED) && scx_bpf_dsq_move_to_local(SORTED))
		return;
	if (prev && prev->scx.flags & SCX_TASK_QUEUED)
		scx_bpf_task_set_slice(prev, NSEC_PER_MSEC);
}

s32 BPF_STRUCT_OPS(shims_cgroup_init, struct cgroup *cgrp, struct scx_cgroup_init_args *args)
{
	struct cgroup_subsys_state **slot = (void *)cgrp + bpf_core_field_offset(cgrp->subsys);
	struct task_group *group = bpf_core_cast(PROBE_READ(slot[CPU_CGROUP_ID]), struct task_group);

	if (group->cfs_bandwidth.quota != RUNTIME_INF && cgrp->level)
		quota = group->cfs_bandwidth.quota;
	return 0;
}

s32 BPF_STRUCT_OPS_SLEEPABLE(shims_init)
{
	int dsq;

	dsq_global = SCX_DSQ_GLOBAL;
	dsq_local = SCX_DSQ_LOCAL;
	dsq_local_on = SCX_DSQ_LOCAL_ON;
	enq_preempt = SCX_ENQ_PREEMPT;
	enq_head = SCX_ENQ_HEAD;
	other_enums = SCX_DSQ_ITER_REV + SCX_ENQ_WAKEUP + SCX_DEQ_SLEEP + SCX_WAKE_FORK +
		      SCX_WAKE_TTWU + SCX_WAKE_SYNC + SCX_KICK_PREEMPT + SCX_KICK_WAIT +
		      SCX_EXIT_UNREG + SCX_EXIT_SYSRQ + SCX_EXIT_ERROR + SCX_ENQ_REENQ + SCX_ENQ_LAST;
	bpf_printk("starting");
	bpf_for(dsq, ARRIVED, SORTED + 2)
		if (scx_bpf_create_dsq(dsq, -1))
			scx_bpf_error("no queue %d on %u CPUs", dsq, scx_bpf_nr_cpu_ids());
	scx_bpf_destroy_dsq(SORTED + 1);
	return 0;
}

SCX_OPS_DEFINE(shims_ops,
	.select_cpu = (void *)shims_select_cpu,
	.enqueue = (void *)shims_enqueue,
	.dispatch = (void *)shims_dispatch,
	.cgroup_init = (void *)shims_cgroup_init,
	.init = (void *)shims_init,
	.name = "every_shim");
