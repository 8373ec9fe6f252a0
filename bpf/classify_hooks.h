/*
 * Keep thread records and marks true as threads are born, renamed, moved and ended.
 *
 * Newer kernels may preempt a hook, and skip it for other tasks on that CPU until it has finished.
 * So none is relied on: a missed birth is guessed, a missed name is noticed at the thread's next
 * classification, and a missed exit when the task is freed. Moves run with interrupts off.
 */
#pragma once

#include "classify_relations.h"

#define MAX_WORKERS 256

static long disown_grandparent(u32 step, struct task_list *children)
{
	u64 child = next_task(children), kept = (1ULL << GRANDPARENT * MAX_MARKS) - 1;
	struct cls_thread *thread = thread_record(child);

	if (thread) {
		cls_give(child, 0, thread->given[0] & kept);
		cls_give(child, 1, thread->given[1] & kept);
	}
	return !child;
}

/* The process has started a thread, or ended. Either way it is no fork server. */
static __always_inline void stop_serving(u64 task)
{
	struct task_list children = children_of(leader_of(task));

	bpf_loop(MAX_WORKERS, disown_grandparent, &children, 0);
}

/* The new thread's marks can wait for its first classification, which comes before it runs. */
SEC("tp_btf/task_newtask")
int BPF_PROG(cls_on_fork, struct task_struct *p)
{
	u64 task = address_of(p);

	cls_record_thread(task, true, BPF_ANY);
	if (p->signal->nr_threads == 2)
		stop_serving(task);
	return 0;
}

static __always_inline bool tests_cgroups(u32 bank)
{
	struct rule_bank *rules = rule_bank(bank);

	return rules && rules->nr_cgroup_patterns;
}

static __always_inline bool is_process_pattern(struct cls_work *work, u32 bank)
{
	struct rule_bank *rules = rule_bank(bank);

	work->bank = bank;
	cls_decide(work, rules ? rules->process_entry : 0);
	return work->marks;
}

/* Whether a `process` condition tells this main thread's name from others. */
__noinline int cls_names_process(u64 task)
{
	struct cls_work *work = claim_work();
	bool matters;

	if (!work)
		return true;
	read_name(task, thread_record(task), &work->names[0]);
	matters = is_process_pattern(work, 0) || is_process_pattern(work, 1);
	release_work(work);
	return matters;
}

static long refresh_next(u32 step, struct task_list *threads)
{
	u64 task = next_task(threads);

	if (task)
		cls_refresh(task);
	return !task;
}

/* A sleeping thread's marks matter to its relatives, so they cannot wait until it wakes. */
static __always_inline void refresh_process(struct task_struct *p, u64 task)
{
	struct task_list threads = threads_of(task);

	bpf_loop(p->signal->nr_threads, refresh_next, &threads, 0);
	invalidate_process(p->tgid);
}

/* exec comes here too. */
SEC("tp_btf/task_rename")
int BPF_PROG(cls_on_rename, struct task_struct *p, const char *text)
{
	u64 task = address_of(p);
	struct cls_thread *thread;
	union comm name = {};
	bool renamed, names_others, concerns_others;

	if (!thread_record(task))
		cls_record_thread(task, true, BPF_NOEXIST);
	thread = thread_record(task);
	if (!thread)
		return 0;
	bpf_probe_read_kernel_str(&name, sizeof(name), text);
	renamed = !same_comm(&name, &thread->comm);
	if (!renamed && !thread->inherited)
		return 0; /* jobs name their trainer at every step */
	names_others = p->pid == p->tgid && p->signal->nr_threads > 1;
	concerns_others = names_others && cls_names_process(task);
	read_comm(task, &thread->former);
	thread->comm = name;
	thread->inherited = false;
	if (concerns_others || (names_others && cls_names_process(task)))
		refresh_process(p, task);
	else
		cls_refresh(task);
	if (!renamed) /* it has claimed the name that it was born with, which classify() cannot see */
		invalidate_process(p->tgid);
	return 0;
}

SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(cls_on_move, struct cgroup *to, const char *path, struct task_struct *p)
{
	if (tests_cgroups(0) || tests_cgroups(1))
		refresh_process(p, address_of(p));
	return 0;
}

/* False if the thread has no record. */
__noinline int cls_forget(u64 task)
{
	struct cls_thread *thread = thread_record(task);
	u64 key = task, process;

	if (!thread)
		return false;
	process = thread->holders[OWN_PROCESS];
	thread->gone = true;
	cls_give(task, 0, 0);
	cls_give(task, 1, 0);
	bpf_map_delete_elem(&cls_threads, &key);
	if (process_ended(task))
		bpf_map_delete_elem(&cls_processes, &process);
	return true;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(cls_on_exit, struct task_struct *p)
{
	u64 task = address_of(p);

	cls_forget(task);
	if (p->signal->live.counter || !cls_has_children(task))
		return 0;
	stop_serving(task);
	if (cls_lineage_of(task, READ_ONCE(generation)))
		invalidate_lineages();
	return 0;
}

SEC("tp_btf/sched_process_free")
int BPF_PROG(cls_on_free, struct task_struct *p)
{
	if (cls_forget(address_of(p)))
		invalidate_lineages(); /* its children, if it had any, have other parents by now */
	return 0;
}
