/* Thread and process ids as the reader's pid namespace numbers them; 0 for what it cannot see. */
#pragma once

#include "kernel.h"

u32 reader_level;
u64 reader_namespace;

static __always_inline struct upid *upid_at(struct task_struct *p, u32 level)
{
	struct pid *pid = PROBE_READ(p->thread_pid);

	if (!pid || PROBE_READ(pid->level) < level)
		return NULL;
	return (void *)pid + bpf_core_field_offset(pid->numbers) +
	       level * bpf_core_type_size(struct upid);
}

/* Call it first, from a program that runs in the reader's own thread, such as an iterator. */
static __always_inline void note_reader(void)
{
	struct task_struct *reader = bpf_get_current_task_btf();

	if (reader_namespace)
		return;
	reader_level = reader->thread_pid->level;
	reader_namespace = (u64)PROBE_READ(upid_at(reader, reader_level)->ns);
}

static __always_inline u32 nested_id(struct task_struct *p)
{
	struct upid *upid = upid_at(p, reader_level);

	return upid && (u64)PROBE_READ(upid->ns) == reader_namespace ? PROBE_READ(upid->nr) : 0;
}

static __always_inline u32 visible_tid(struct task_struct *p)
{
	return reader_level ? nested_id(p) : p->pid;
}

static __always_inline u32 visible_pid(struct task_struct *p)
{
	return reader_level ? nested_id(p->group_leader) : p->tgid;
}
