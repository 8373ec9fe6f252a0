/*
 * A small fair scheduler to start from.
 *
 * Each thread has a virtual time: the CPU time that it has used, divided by its weight. All CPUs
 * share one queue, and the thread with the least virtual time runs next.
 *
 *	scxctl compile mine.bpf.c
 *	scxctl vm run -- sh -c 'scxctl load ./mine.bpf.o && scxctl latency --duration 3'
 */
#include "scx.h"

char LICENSE[] SEC("license") = "GPL"; /* the kernel accepts no other kind */

#define QUEUE 0 /* the id of our dispatch queue (DSQ) */
#ifndef SLICE_NS
#define SLICE_NS (5 * NSEC_PER_MSEC) /* try changing this first, here or with -D */
#endif

static u64 vtime_now; /* the latest virtual time that got a CPU */

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} turn_started SEC(".maps");

/* A thread wakes. If a CPU is idle, go straight to that CPU's own queue and skip enqueue. */
s32 BPF_STRUCT_OPS(example_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	bool idle = false;
	s32 cpu = scx_bpf_select_cpu_dfl(p, prev_cpu, wake_flags, &idle);

	if (idle)
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, SLICE_NS, 0);
	return cpu;
}

/* A thread has to wait. However long it slept, it is at most one slice ahead of the others. */
void BPF_STRUCT_OPS(example_enqueue, struct task_struct *p, u64 enq_flags)
{
	u64 vtime = p->scx.dsq_vtime;

	if ((s64)(vtime_now - vtime) > (s64)SLICE_NS)
		vtime = vtime_now - SLICE_NS;
	scx_bpf_dsq_insert_vtime(p, QUEUE, SLICE_NS, vtime, enq_flags);
	scx_bpf_kick_cpu(scx_bpf_task_cpu(p), SCX_KICK_IDLE); /* it may have gone idle meanwhile */
}

/* A CPU needs work. `prev` is not in the queue yet, so it runs on only if nobody else waits. */
void BPF_STRUCT_OPS(example_dispatch, s32 cpu, struct task_struct *prev)
{
	scx_bpf_dsq_move_to_local(QUEUE);
}

void BPF_STRUCT_OPS(example_running, struct task_struct *p)
{
	u64 *started = bpf_map_lookup_percpu_elem(&turn_started, &(u32){ 0 }, scx_bpf_task_cpu(p));

	if (started) /* the verifier insists on this check */
		*started = scx_bpf_now();
	if ((s64)(p->scx.dsq_vtime - vtime_now) > 0)
		vtime_now = p->scx.dsq_vtime;
}

/* Charge by the clock, since a yield zeroes p->scx.slice. The weight is 100 at nice 0. */
void BPF_STRUCT_OPS(example_stopping, struct task_struct *p, bool runnable)
{
	u64 *started = bpf_map_lookup_percpu_elem(&turn_started, &(u32){ 0 }, scx_bpf_task_cpu(p));
	s64 used = started ? scx_bpf_now() - *started : 0;

	if (used > 0)
		scx_bpf_task_set_dsq_vtime(p, p->scx.dsq_vtime + (u64)used * 100 / p->scx.weight);
}

/* A thread comes under this scheduler: at its birth, or when the scheduler is loaded. */
void BPF_STRUCT_OPS(example_enable, struct task_struct *p)
{
	scx_bpf_task_set_dsq_vtime(p, vtime_now);
}

s32 BPF_STRUCT_OPS_SLEEPABLE(example_init)
{
	return scx_bpf_create_dsq(QUEUE, -1);
}

/* If a thread waits for timeout_ms, the kernel ejects us and the default scheduler returns. */
SCX_OPS_DEFINE(example_ops,
	.select_cpu = (void *)example_select_cpu,
	.enqueue = (void *)example_enqueue,
	.dispatch = (void *)example_dispatch,
	.running = (void *)example_running,
	.stopping = (void *)example_stopping,
	.enable = (void *)example_enable,
	.init = (void *)example_init,
	.timeout_ms = 10000,
	.name = "example");
