/* Why a thread slept: the system call that it is in, and who wakes it. */
#pragma once

#include "cpu.h"

#define TASK_NOLOAD 0x400
#define X86_FUTEX 202
#define ARM64_FUTEX 98
#define LONG_SLEEP_NS NSEC_PER_SEC

#define STARTS_WITH(name, prefix) starts_with(name, prefix, sizeof(prefix) - 1)

struct pt_regs___x86 {
	unsigned long orig_ax;
	unsigned long di;
} __attribute__((preserve_access_index));

struct pt_regs___arm64 {
	u64 orig_x0;
	s32 syscallno;
} __attribute__((preserve_access_index));

static __always_inline bool starts_with(const char *name, const char *prefix, int length)
{
	u8 difference = 0; /* no early return, so that the verifier has one path to follow */

	for (int i = 0; i < length; i++) {
		difference |= name[i] ^ prefix[i];
		barrier_var(difference);
	}
	return !difference;
}

/* Threads take their names once they run. A role, once known, stays. */
static __always_inline void learn_role(struct thread *thread, struct task_struct *p)
{
	char *name = thread->comm;

	__builtin_memcpy(name, p->comm, TASK_COMM_LEN);
	if (thread->role == ROLE_CHILD && STARTS_WITH(name, "pt_data_worker"))
		thread->role = ROLE_WORKER;
	if (thread->role != ROLE_SIBLING)
		return;
	if (STARTS_WITH(name, "pt_autograd_"))
		thread->role = ROLE_AUTOGRAD;
	else if (STARTS_WITH(name, "pt_data_") || STARTS_WITH(name, "tf_data_") ||
		 STARTS_WITH(name, "[DALI]"))
		thread->role = ROLE_FEEDER;
}

/*
 * PART_GIL, PART_DISK or PART_UNFINISHED. The registers that a sleeper entered the kernel with
 * still hold the call and its first argument, which spares the host a probe on every system call.
 */
static __always_inline enum part sleeps_on(struct thread *thread, struct task_struct *p)
{
	struct pt_regs___x86 *x86 = bpf_task_pt_regs(p);
	struct pt_regs___arm64 *arm64 = (void *)x86;
	u64 futex = 0;

	if (bpf_core_field_exists(x86->orig_ax)) {
		thread->syscall = x86->orig_ax;
		if (thread->syscall == X86_FUTEX)
			futex = x86->di;
	} else if (bpf_core_field_exists(arm64->syscallno)) {
		thread->syscall = arm64->syscallno;
		if (thread->syscall == ARM64_FUTEX)
			futex = arm64->orig_x0;
	}
	if (in_trainers_process(thread) && futex >= thread->seed.runtime_start &&
	    futex < thread->seed.runtime_end) {
		thread->wants_gil = true;
		return PART_GIL;
	}
	if ((p->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE)
		return PART_DISK;
	return PART_UNFINISHED;
}

/* A forked child that hands something over is a data worker, whatever it calls itself. */
static __always_inline void adopt_worker(struct thread *waker, struct task_struct *current)
{
	struct task_struct *leader = current->group_leader;
	struct thread *main_thread = watched(leader);

	if (main_thread && leader->flags & PF_FORKNOEXEC && !(current->flags & PF_EXITING))
		main_thread->role = ROLE_WORKER;
	if (main_thread)
		waker->role = main_thread->role;
}

/* Called in the waker's context. */
static __always_inline enum part sleep_reason(struct thread *thread, struct task_struct *p)
{
	struct task_struct *current = bpf_get_current_task_btf();
	enum part known = sleeps_on(thread, p);
	struct cpu *cpu = this_cpu();
	struct thread *waker;

	if (!cpu || cpu->context || !current->pid) {
		if (known != PART_UNFINISHED)
			return known;
		return cpu && cpu->context & IN_TIMER ? PART_TIMER : PART_INTERRUPT;
	}
	waker = watched(current);
	if (waker && waker->seed.rank != thread->seed.rank)
		waker = NULL;
	if (waker && known == PART_GIL)
		waker->wants_gil = true;
	if (known != PART_UNFINISHED)
		return known;
	if (!waker || !in_trainers_process(thread))
		return PART_PROCESS;

	if (waker->role == ROLE_CHILD)
		adopt_worker(waker, current);
	if (waker->role == ROLE_WORKER && thread->role == ROLE_SIBLING)
		thread->role = ROLE_FEEDER; /* a pin or prefetch thread that has no name */
	if (is_critical(thread))
		waker->awaited = true;
	if (waker->role == ROLE_WORKER || waker->role == ROLE_FEEDER)
		return PART_INPUT;
	return waker->role == ROLE_CHILD ? PART_PROCESS : PART_SIBLING;
}

/*
 * A DataLoader waits for a batch 5 s at a time. So a long sleep that times out is held back, and
 * counts as input if input ends a repeat of the same call.
 */
static __always_inline void charge_sleep(struct thread *thread, u64 ns)
{
	u64 *totals = thread->totals.ns, reason = thread->reason;
	bool repeated = thread->syscall == thread->timed_out_syscall;
	bool is_long = ns >= LONG_SLEEP_NS || thread->since == started_at;

	if (reason != PART_GIL) {
		if (repeated && reason == PART_INPUT)
			totals[PART_INPUT] += thread->timed_out_ns;
		else if (repeated && (reason == PART_UNFINISHED || (reason == PART_TIMER && is_long)))
			ns += thread->timed_out_ns;
		else
			totals[PART_TIMER] += thread->timed_out_ns;
		thread->timed_out_ns = 0;
	}
	barrier_var(reason);
	if (reason == PART_TIMER && is_long) {
		thread->timed_out_ns = ns;
		thread->timed_out_syscall = thread->syscall;
	} else if (reason < PARTS) {
		totals[reason] += ns;
	}
}
