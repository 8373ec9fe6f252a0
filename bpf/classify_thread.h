/* What the rules can ask of a thread itself, including whether it was born with its name. */
#pragma once

#include "classify_state.h"

#define ELDERS_ASKED 64

/* A walk along one of the kernel's lists of tasks. It takes no lock, so callers bound it. */
struct task_list {
	u64 head, link, link_offset;
};

static __always_inline struct task_list threads_of(u64 task)
{
	struct signal_struct *signal = PROBE_READ(TASK(task)->signal);
	u64 head = (u64)&signal->thread_head;

	return (struct task_list){ head, head, bpf_core_field_offset(TASK(0)->thread_node) };
}

static __always_inline struct task_list children_of(u64 task)
{
	u64 head = (u64)&TASK(task)->children;

	return (struct task_list){ head, head, bpf_core_field_offset(TASK(0)->sibling) };
}

static __always_inline u64 task_at(struct task_list *list, struct list_head *link)
{
	list->link = (u64)link;
	return link && list->link != list->head ? list->link - list->link_offset : 0;
}

/* Oldest first. These return 0 at the end. */
#define next_task(list) task_at(list, PROBE_READ(((struct list_head *)(list)->link)->next))
#define previous_task(list) task_at(list, PROBE_READ(((struct list_head *)(list)->link)->prev))

__noinline int cls_same_name(u64 task, u64 other)
{
	union comm name, other_name;

	read_comm(task, &name);
	read_comm(other, &other_name);
	return same_comm(&name, &other_name);
}

struct namesake_search {
	struct task_list elders;
	u64 task, found;
};

static long ask_elder(u32 step, struct namesake_search *search)
{
	u64 elder = previous_task(&search->elders);

	if (!elder)
		return 1;
	if (!cls_same_name(search->task, elder))
		return 0;
	search->found = true;
	return 1;
}

/*
 * For a thread whose birth we did not see. It inherited its name if an older thread of its
 * process has that name too or, if it is the main thread, if the thread that forked it has.
 */
__noinline int cls_guess_inherited(u64 task)
{
	struct namesake_search search = { threads_of(task), task };
	u64 leader = leader_of(task);

	if (task == leader)
		return PROBE_READ(TASK(task)->flags) & PF_FORKNOEXEC &&
		       cls_same_name(task, parent_of(task));
	search.elders.link = task + search.elders.link_offset;
	bpf_loop(ELDERS_ASKED, ask_elder, &search, 0);
	return search.found || cls_same_name(task, leader);
}

/* Starts a thread's record. The exit hook deletes it, so an exiting thread must not get one. */
__noinline int cls_record_thread(u64 task, bool inherited, u64 flags)
{
	struct cls_thread thread = { .holders[OWN_PROCESS] = cls_process_key(task) };
	u64 key = task;

	thread.inherited = inherited;
	read_comm(task, &thread.comm);
	thread.former = thread.comm;
	if (!bpf_map_update_elem(&cls_threads, &key, &thread, flags) &&
	    PROBE_READ(TASK(task)->flags) & PF_EXITING)
		bpf_map_delete_elem(&cls_threads, &key);
	return 0;
}

/* Takes up a new name that the rename hook missed. True if there was one. */
__noinline int cls_notice_rename(u64 task)
{
	struct cls_thread *record = thread_record(task);
	union comm name;
	bool missed;

	read_comm(task, &name);
	if (!record || same_comm(&name, &record->former))
		return false;
	missed = !same_comm(&name, &record->comm);
	record->former = name;
	if (missed) {
		record->comm = name;
		record->inherited = false;
	}
	return missed;
}

static __always_inline void read_name(u64 task, struct cls_thread *record, union comm *name)
{
	if (record)
		*name = record->comm;
	else
		read_comm(task, name);
}

/* Fills in what does not depend on the policy: the two names, the uid and the thread's facts. */
__noinline int cls_read_thread(struct cls_work *work, u64 task)
{
	const struct cred *cred = PROBE_READ(TASK(task)->real_cred);
	struct cls_thread *record = thread_record(task);
	u64 leader = leader_of(task);
	bool inherited;

	if (!work)
		return 0;
	inherited = record ? record->inherited : cls_guess_inherited(task);
	if (!record)
		cls_record_thread(task, inherited, BPF_NOEXIST);
	read_name(task, record, &work->names[0]);
	read_name(leader, thread_record(leader), &work->names[1]);
	work->task = task;
	work->uid = PROBE_READ(cred->uid.val);
	work->facts = inherited * FACT_INHERITED;
	if (task == leader)
		work->facts |= FACT_MAIN_THREAD;
	if (PROBE_READ(TASK(task)->flags) & PF_KTHREAD)
		work->facts |= FACT_KERNEL;
	return 0;
}
