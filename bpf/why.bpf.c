/*
 * Splits the time of one job's threads into running, queued and sleeps by cause, from
 * tracepoints, under any scheduler.
 *
 * `begin` gives each of the job's threads a record, and a fork copies it. A waker only notes
 * when and why it woke a thread. The CPU that then runs the thread does the sums, so a record's
 * totals have one writer. `finish` adds what each thread is in the middle of.
 */
#include "pidns.h"
#include "why/sleep.h"

char LICENSE[] SEC("license") = "GPL";

#define TASK_DEAD 0x80

const volatile u64 slice_ns = NSEC_PER_SEC; /* pinning calls are counted by slice of the window */

static __always_inline u64 elapsed(u64 from, u64 to)
{
	return to > from ? to - from : 0;
}

static __always_inline void watch(struct task_struct *p, struct thread *thread)
{
	u32 key = p->pid;

	thread->pid = visible_pid(p);
	thread->tid = visible_tid(p);
	thread->totals.threads = 1;
	learn_role(thread, p);
	if (bpf_map_update_elem(&threads, &key, thread, BPF_NOEXIST) && !watched(p))
		__sync_fetch_and_add(&dropped, 1);
}

SEC("iter/task")
int begin(struct bpf_iter__task *ctx)
{
	struct task_struct *p = ctx->task;
	struct thread thread = {}, *record;
	struct seed *seed;
	u32 pid;

	note_reader();
	if (!started_at)
		started_at = bpf_ktime_get_ns();
	if (!p || p->flags & PF_EXITING)
		return 0;
	pid = visible_pid(p);
	seed = bpf_map_lookup_elem(&seeds, &pid);
	if (!seed && (record = watched(p->real_parent)))
		seed = &record->seed; /* forked since the reader looked */
	if (!seed)
		return 0;
	thread.seed = *seed;
	if (pid != seed->rank)
		thread.role = ROLE_CHILD;
	else if (visible_tid(p) != seed->trainer)
		thread.role = ROLE_SIBLING;
	thread.since = started_at;
	thread.state = p->__state ? ASLEEP : RUNNING_OR_QUEUED;
	thread.seeded_runtime = p->se.sum_exec_runtime;
	watch(p, &thread);
	/* A wake-up just before the record existed has not been noted. */
	record = watched(p);
	if (record && record->state == ASLEEP && !record->woken_at && !READ_ONCE(p->__state))
		record->state = RUNNING_OR_QUEUED;
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *creator, struct task_struct *p)
{
	struct thread *parent = watched(creator), thread = {};

	if (!parent)
		return 0;
	thread.seed = parent->seed;
	if (p->tgid != creator->tgid)
		thread.role = ROLE_CHILD;
	else
		thread.role = in_trainers_process(parent) ? ROLE_SIBLING : parent->role;
	thread.since = bpf_ktime_get_ns();
	thread.state = QUEUED;
	watch(p, &thread);
	return 0;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *p)
{
	struct thread *thread = watched(p);

	if (thread) {
		thread->reason = sleep_reason(thread, p);
		thread->woken_at = bpf_ktime_get_ns();
	}
	return 0;
}

static __always_inline void retire(struct thread *thread, struct task_struct *p)
{
	struct ended_key key = { thread->seed.rank, thread->role, p->pid == p->tgid,
				 thread->awaited, thread->wants_gil };
	u64 *own = (u64 *)&thread->totals, *sums;
	u32 tid = p->pid;

	thread->totals.ns[PART_TIMER] += thread->timed_out_ns;
	__builtin_memcpy(key.comm, thread->comm, TASK_COMM_LEN);
	if ((sums = find_or_add(&ended, &key)))
		for (u32 i = 0; i < sizeof(struct totals) / sizeof(u64); i++)
			__sync_fetch_and_add(&sums[i], own[i]);
	bpf_map_delete_elem(&threads, &tid);
}

/* Returns when the wait for a CPU began. A wake-up may come before the sleeper has left its CPU. */
static __always_inline u64 end_sleep(struct thread *thread)
{
	u64 slept = elapsed(thread->since, thread->woken_at);

	if (thread->state != ASLEEP || !slept)
		return thread->since;
	charge_sleep(thread, slept);
	return thread->woken_at;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct thread *thread = watched(prev);
	u64 now = bpf_ktime_get_ns();
	struct cpu *cpu = this_cpu();

	if (!cpu)
		return 0;
	cpu->context = 0;
	remember_turn(cpu, prev, thread, now);
	if (thread) {
		thread->totals.ns[PART_RUNNING] += elapsed(thread->since, now);
		thread->since = now;
		thread->state = !preempted && prev->__state ? ASLEEP : QUEUED;
		learn_role(thread, prev);
		if (prev->__state & TASK_DEAD)
			retire(thread, prev);
	}
	if ((thread = watched(next))) {
		u64 queued_at = end_sleep(thread);

		thread->totals.ns[PART_QUEUED] += elapsed(queued_at, now);
		thread->since = now;
		thread->state = RUNNING;
		charge_holders(cpu, thread, queued_at);
	}
	return 0;
}

SEC("iter/task")
int finish(struct bpf_iter__task *ctx)
{
	struct task_struct *p = ctx->task;
	struct thread *thread;
	u32 tid;

	if (!stopped_at)
		stopped_at = bpf_ktime_get_ns();
	if (!p)
		return 0;
	tid = p->pid;
	if (!(thread = bpf_map_lookup_elem(&threads, &tid)))
		return 0;
	if (thread->state == RUNNING_OR_QUEUED) /* it has seen no switch at all */
		thread->state = p->se.sum_exec_runtime > thread->seeded_runtime ? RUNNING : QUEUED;
	if (thread->state == RUNNING) {
		thread->totals.ns[PART_RUNNING] += elapsed(thread->since, stopped_at);
	} else if (thread->state == ASLEEP && thread->woken_at <= thread->since) {
		thread->reason = sleeps_on(thread, p);
		charge_sleep(thread, elapsed(thread->since, stopped_at));
	} else {
		thread->totals.ns[PART_QUEUED] += elapsed(end_sleep(thread), stopped_at);
	}
	thread->totals.ns[PART_TIMER] += thread->timed_out_ns;
	return 0;
}

static __always_inline struct pinning *pinning_at(struct thread *thread, u64 time)
{
	struct pinning_key key = { thread->seed.rank, elapsed(started_at, time) / slice_ns };

	return find_or_add(&pinnings, &key);
}

SEC("uprobe")
int enter_pinning(void *ctx)
{
	struct thread *thread = watched(bpf_get_current_task_btf());
	struct pinning *pinning;

	if (!thread)
		return 0;
	thread->pinning_since = bpf_ktime_get_ns();
	thread->queued_before_pinning = thread->totals.ns[PART_QUEUED];
	if ((pinning = pinning_at(thread, thread->pinning_since)))
		__sync_fetch_and_add(&pinning->calls, 1);
	return 0;
}

SEC("uretprobe")
int leave_pinning(void *ctx)
{
	struct thread *thread = watched(bpf_get_current_task_btf());
	struct pinning *pinning;
	u64 queued, ns;

	if (!thread || !thread->pinning_since)
		return 0;
	/* Waiting for a CPU in the middle of the call is not the call's fault. */
	queued = thread->totals.ns[PART_QUEUED] - thread->queued_before_pinning;
	ns = elapsed(thread->pinning_since + queued, bpf_ktime_get_ns());
	thread->totals.pinning_ns += ns;
	if ((pinning = pinning_at(thread, thread->pinning_since)))
		__sync_fetch_and_add(&pinning->ns, ns);
	thread->pinning_since = 0;
	return 0;
}
