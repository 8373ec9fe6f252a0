/*
 * The classifier: which class a thread is in, and by which rule. The engine and the observer
 * each include it, and each gets its own maps and hooks.
 *
 * The includer keeps a `struct identity` for each task and calls classify() whenever it needs the
 * class. The identity holds the answer with what it came from, so that call is a few comparisons
 * however many rules there are. Changes that a comparison cannot see (a move to another cgroup, a
 * relative's new name or exit) reach it through epochs, which the hooks move.
 *
 * To swap policies, user space fills the idle bank, runs cls_scan so that the new policy's
 * relations are counted, and increments `generation`.
 */
#pragma once

#include "classify_hooks.h"

/* Starts zeroed. */
struct identity {
	u32 generation;		/* of the policy that gave this class */
	u8 class;
	u16 rule;		/* an index into the policy's rules, or one of enum rule_codes */

	u32 epoch, lineage_epoch;
	union comm comm;
	u64 cred;		/* 0 if the answer must not be reused */
	u32 lineage;		/* the marks of its ancestors */
};

static __always_inline bool decide_class(struct cls_work *work, u32 wanted, u32 lineage)
{
	cls_apply(work, wanted + 1);
	if (!cls_apply(work, wanted))
		return false;
	if (work->rules.marks)
		work->facts |= cls_marks_of(work->task, wanted) & ~work->rules.lineage_marks;
	work->facts |= lineage & work->rules.lineage_marks;
	cls_decide(work, work->rules.class_entry);
	return true;
}

/* False if the policy was swapped meanwhile: what was read may then be a mixture of two. */
__noinline int cls_reclassify(u64 task, struct identity *id)
{
	u32 wanted = READ_ONCE(generation), lineage;
	struct cls_work *work;
	bool decided;

	if (!id)
		return true;
	lineage = cls_lineage_of(task, wanted);
	if (id->cred && id->generation == wanted && id->lineage == lineage)
		return true; /* it was some other thread's ancestor that changed */
	id->cred = 0;
	work = claim_work();
	if (!work)
		return true;
	if (cls_notice_rename(task))
		invalidate_process(PROBE_READ(TASK(task)->tgid));
	cls_read_thread(work, task);
	decided = decide_class(work, wanted, lineage) && READ_ONCE(generation) == wanted;
	if (decided) {
		id->generation = wanted;
		id->class = work->class;
		id->rule = work->rule;
		id->lineage = lineage;
		/* A task that is still being made has no cgroup of its own yet, and no record. */
		if (!(lineage & LINEAGE_UNSETTLED) && PROBE_READ(TASK(task)->__state) != TASK_NEW)
			id->cred = (u64)PROBE_READ(TASK(task)->real_cred);
	}
	release_work(work);
	return decided;
}

/* Brings `id` up to date. True if that took more than the comparison. */
static __always_inline bool classify(struct task_struct *p, struct identity *id)
{
	u32 epoch = READ_ONCE(*epoch_of(p->tgid)), lineage_epoch = READ_ONCE(cls_lineage_epoch);
	const union comm *comm = (const union comm *)p->comm;
	u64 task;

	if (unlikely(id->generation != READ_ONCE(generation) || id->epoch != epoch ||
		     id->cred != (u64)p->real_cred || id->comm.words[0] != comm->words[0] ||
		     id->comm.words[1] != comm->words[1])) {
		id->cred = 0;
		id->epoch = epoch;
		id->comm = *comm;
	} else if (likely(id->lineage_epoch == lineage_epoch)) {
		return false;
	}
	id->lineage_epoch = lineage_epoch;
	task = address_of(p);
	if (!cls_reclassify(task, id))
		cls_reclassify(task, id);
	return true;
}

/* The scan has identities of its own, so what it reports has been through the same comparison. */
CLS_MAP(cls_scanned, TASK_STORAGE, int, struct identity, 0, BPF_F_NO_PREALLOC);

static __always_inline u32 pid_seen_by_reader(struct task_struct *p)
{
	u64 level = bpf_get_current_task_btf()->thread_pid->level;
	struct pid *pid = PROBE_READ(p->thread_pid);
	struct upid *upid = (void *)pid->numbers + level * bpf_core_type_size(struct upid);

	return PROBE_READ(upid->nr);
}

/* Reports each thread's class, and counts its marks under a policy that has been staged. */
SEC("iter/task")
int cls_scan(struct bpf_iter__task *ctx)
{
	u32 next = READ_ONCE(generation) + 1;
	struct rule_bank *staged = rule_bank(next & 1);
	struct task_struct *p = ctx->task;
	struct identity *id, unsaved = {};
	struct seen_thread seen;

	if (!p || !staged || p->flags & PF_EXITING)
		return 0;
	if (staged->generation == next)
		cls_refresh(address_of(p));
	id = bpf_task_storage_get(&cls_scanned, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (id)
		unsaved = *id;
	classify(p, &unsaved);
	if (id)
		*id = unsaved;
	seen = (struct seen_thread){
		.tid = pid_seen_by_reader(p),
		.pid = pid_seen_by_reader(p->group_leader),
		.cgroup_id = p->cgroups->dfl_cgrp->kn->id,
		.generation = unsaved.generation,
		.class = unsaved.class,
		.rule = unsaved.rule,
	};
	*(union comm *)seen.comm = unsaved.comm;
	bpf_seq_write(ctx->meta->seq, &seen, sizeof(seen));
	return 0;
}
