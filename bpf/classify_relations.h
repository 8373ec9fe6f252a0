/*
 * Relations. Each one in a policy is a mark, which a thread earns by its own facts alone. Each
 * process counts the marks that it is given, so a relation lapses with the last thread that
 * caused it, and asking about one never means a walk over a process's threads.
 */
#pragma once

#include "classify_match.h"
#include "classify_thread.h"

#define MAX_ANCESTORS 64
#define LINEAGE_UNSETTLED (1 << MAX_MARKS) /* an ancestor has ended and its children will move */

static const struct cls_process no_marks;

__noinline int cls_marks_of(u64 task, u32 bank)
{
	u64 key = cls_process_key(task);
	struct cls_process *process = bpf_map_lookup_elem(&cls_processes, &key);
	u32 marks = 0;

	if (!process)
		return 0;
	for (u32 mark = 0; mark < MAX_MARKS; mark++) {
		u32 negated = -process->marks[bank & 1][mark];

		barrier_var(negated); /* or the sign bit becomes a branch, for the verifier to follow */
		marks |= negated >> 31 << mark;
	}
	return marks;
}

struct lineage {
	u64 task, bank, marks;
};

static long visit_parent(u32 step, struct lineage *lineage)
{
	lineage->task = parent_of(lineage->task);
	if (!PROBE_READ(TASK(lineage->task)->tgid))
		return 1;
	lineage->marks |= cls_marks_of(lineage->task, lineage->bank);
	if (process_ended(lineage->task))
		lineage->marks |= LINEAGE_UNSETTLED;
	return 0;
}

/* The lineage marks of a thread's ancestors. If there are any, LINEAGE_UNSETTLED may be added. */
__noinline int cls_lineage_of(u64 task, u32 bank)
{
	struct lineage lineage = { task, bank };
	struct rule_bank *rules = rule_bank(bank & 1);

	if (!rules || !rules->lineage_marks)
		return 0;
	bpf_loop(MAX_ANCESTORS, visit_parent, &lineage, 0);
	if (!(lineage.marks & rules->lineage_marks))
		return 0;
	return lineage.marks & (rules->lineage_marks | LINEAGE_UNSETTLED);
}

/* May say yes wrongly: each thread has a list of its own. */
__noinline int cls_has_children(u64 task)
{
	struct task_list children = children_of(task);

	return thread_count(task) > 1 || next_task(&children);
}

/* Descendants cannot be listed cheaply, so every thread looks at its ancestors again. */
static __always_inline void invalidate_lineages(void)
{
	__sync_fetch_and_add(&cls_lineage_epoch, 1);
}

struct recount {
	struct cls_thread *thread;
	u64 task, bank, before, after;
};

static long recount_mark(u32 bit, struct recount *recount)
{
	u32 mark = bit % MAX_MARKS, bank = recount->bank & 1;
	s32 change = (recount->after >> bit & 1) - (recount->before >> bit & 1);
	u64 holder = bit / MAX_MARKS, key;
	struct cls_process *process;
	struct rule_bank *rules;
	s32 count;

	barrier_var(holder);
	if (!change || holder >= NR_HOLDERS)
		return 0;
	key = recount->thread->holders[holder];
	if (change > 0)
		bpf_map_update_elem(&cls_processes, &key, &no_marks, BPF_NOEXIST);
	process = bpf_map_lookup_elem(&cls_processes, &key);
	rules = rule_bank(bank);
	if (!process || !rules)
		return 0;
	count = __sync_fetch_and_add(&process->marks[bank][mark], change);
	if (count && count + change)
		return 0;
	if (!(rules->lineage_marks >> mark & 1))
		invalidate_process(key);
	else if (cls_has_children(recount->task))
		invalidate_lineages();
	return 0;
}

/* Replaces what a thread gives. The exchange keeps counts right when two CPUs do so at once. */
__noinline int cls_give(u64 task, u32 bank, u64 marks)
{
	struct recount recount = { thread_record(task), task, bank, .after = marks };

	if (!recount.thread)
		return 0;
	recount.before = __sync_lock_test_and_set(&recount.thread->given[bank & 1], marks);
	if (recount.before != marks)
		bpf_loop(NR_HOLDERS * MAX_MARKS, recount_mark, &recount, 0);
	return 0;
}

static __always_inline struct inode *program_of(u64 task)
{
	struct mm_struct *mm = PROBE_READ(TASK(task)->mm);
	struct file *file = PROBE_READ(mm->exe_file);

	return PROBE_READ(file->f_inode);
}

/* A shell or a launcher that merely started a worker runs another program; init adopts anyone. */
static __always_inline bool works_for(u64 worker, u64 owner, u64 *holder)
{
	struct inode *program = program_of(owner);
	u64 key = cls_process_key(owner);

	if (!program || program != program_of(worker))
		return false;
	if (PROBE_READ(TASK(owner)->tgid) == 1 || process_ended(owner))
		return false;
	if (!*holder)
		*holder = key;
	return *holder == key;
}

/* A worker's marks go to its parent and, if that may be a fork server, to the server's parent. */
__noinline u64 cls_address_to_owners(u64 task, u64 marks)
{
	struct cls_thread *thread = thread_record(task);
	u64 parent = parent_of(task), given = marks << PARENT * MAX_MARKS;

	if (!thread || !works_for(task, parent, &thread->holders[PARENT]))
		return 0;
	if (PROBE_READ(TASK(task)->flags) & PF_FORKNOEXEC && thread_count(parent) == 1 &&
	    works_for(task, parent_of(parent), &thread->holders[GRANDPARENT]))
		given |= marks << GRANDPARENT * MAX_MARKS;
	return given;
}

/*
 * Turns `work`, which holds a thread, to the policy of that generation, and brings the thread's
 * marks under that policy up to date. False if no bank holds that generation.
 */
__noinline int cls_apply(struct cls_work *work, u32 wanted)
{
	struct rule_bank *rules = rule_bank(wanted & 1);
	struct cls_thread *thread;
	u64 given = 0;

	if (!work || !rules || !wanted || READ_ONCE(rules->generation) != wanted)
		return false;
	work->bank = wanted & 1;
	work->rules = *rules;
	if (work->rules.nr_cgroup_patterns)
		cls_match_cgroup(work);
	if (work->rules.marks) {
		cls_decide(work, work->rules.marks_entry);
		given = work->marks & ~work->rules.worker_marks;
		if (work->marks & work->rules.worker_marks)
			given |= cls_address_to_owners(work->task, work->marks & work->rules.worker_marks);
	}
	thread = thread_record(work->task);
	if (!thread || thread->given[wanted & 1] == given || READ_ONCE(rules->serial) != work->rules.serial)
		return true;
	cls_give(work->task, wanted, given);
	if (READ_ONCE(thread->gone))
		cls_give(work->task, wanted, 0);
	return true;
}

/* A staged policy's marks are kept too, so that they are right at the moment of the swap. */
__noinline int cls_refresh(u64 task)
{
	struct cls_work *work = claim_work();
	u32 in_force = READ_ONCE(generation);

	if (!work)
		return 0;
	cls_read_thread(work, task);
	cls_apply(work, in_force);
	cls_apply(work, in_force + 1);
	release_work(work);
	return 0;
}
