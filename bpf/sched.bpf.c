/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The sched_ext engine that serves every policy.
 *
 * Each CPU has its own queues, called lanes: one for each class and cgroup with a runnable thread
 * there. The CPU runs the lane of the highest class, unless a lower one is owed its guaranteed
 * share, and skips lanes that are over a limit. Lanes of a class share by cgroup weight, and the
 * threads of a lane by nice weight, both through virtual time. A policy can put weights first; a
 * cgroup's lanes then compete as one team, and classes order them within it.
 *
 * A waking thread takes the nearest idle CPU, else the one that runs the lowest class. A displaced
 * thread is sent on in the same way, and a CPU with nothing better to do pulls from the others.
 */
#include "engine/arrival.h"
#include "engine/patrol.h"
#include "engine/real_time.h"

char LICENSE[] SEC("license") = "GPL";

static __always_inline void take_seat(struct cpu_state *c, struct task_struct *p,
				      struct task_state *t, bool contended)
{
	if (p->flags & PF_KTHREAD && t->kernel != (p->nr_cpus_allowed == 1)) {
		t->kernel = !t->kernel;
		t->unsettled = true;
	}
	follow_group(p, t);
	seat(c, t, p->scx.weight, contended);
}

s32 BPF_STRUCT_OPS(engine_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct task_state *t = state_of(p);
	u32 found;

	if (!t)
		return prev_cpu;
	t->placed = true;
	if (claim_last_cpu(prev_cpu, p, t))
		return prev_cpu;
	found = search_from(prev_cpu, p, t);
	t->placed = claim(found, t);
	return index_of(found);
}

void BPF_STRUCT_OPS(engine_enqueue, struct task_struct *p, u64 enq_flags)
{
	struct cpu_state *c = entry(&cpu_states, scx_bpf_task_cpu(p));
	struct arrival arrival = { .woke = enq_flags & SCX_ENQ_WAKEUP };
	struct task_state *t = bpf_task_storage_get(&task_states, p, NULL,
						    BPF_LOCAL_STORAGE_GET_F_CREATE);
	bool newborn;

	/* Its state was lost and there is no memory for another. It gets by on the patrol's turns. */
	if (!c || !t) {
		scx_bpf_dsq_insert(p, queue_id(scx_bpf_task_cpu(p), SPILL), TOKEN_TURN_NS, 0);
		return;
	}
	classify(p, &t->id);
	if (arrival.woke && hand_over(c, p, t, enq_flags))
		return;
	/* select_cpu went by the class that it had when it fell asleep. */
	arrival.placed = t->placed && (t->class == t->id.class || !is_busy(c));
	t->placed = t->handed = false;
	newborn = !t->key;
	take_seat(c, p, t, !arrival.woke || is_busy(c));
	line_up(c, t, arrival.woke || newborn);
	admit(c, p, t, &arrival, enq_flags);
}

/* Runs before `prev` is queued again, so `prev` has to be weighed against the lanes here. */
void BPF_STRUCT_OPS(engine_dispatch, s32 cpu, struct task_struct *prev)
{
	struct cpu_state *c = entry(&cpu_states, cpu);
	struct task_state *t = NULL, *stayer = NULL;
	bool midway = false, stays;

	if (!c)
		return;
	c->dispatches++;
	c->decided = true;
	c->kernel_streak = 0;
	c->handed = NO_LEVEL; /* the local queue is empty */
	c->overtaken = false;
	if (unlikely(real_time_is_next(cpu)))
		return;
	if (prev && prev->scx.flags & SCX_TASK_QUEUED)
		t = state_of(prev);
	if (t) {
		u32 key = t->key;

		charge(c, prev, t);
		note_polling(t, c->yielded);
		classify(prev, &t->id);
		take_seat(c, prev, t, true);
		midway = !c->rethink && key == t->key && t->slice_left >= (s64)TOKEN_TURN_NS / 2;
		line_up(c, t, false);
		if (may_stay(c, prev, t))
			stayer = t;
	}
	stays = choose(c, stayer, midway);
	if (!stays && unlikely(server_would_stop(c)))
		stays = keep_server_going(c, t);
	if (stays && t && prev)
		scx_bpf_task_set_slice(prev, begin_turn(c, t));
	c->yielded = c->urgent = false;
}

void BPF_STRUCT_OPS(engine_running, struct task_struct *p)
{
	struct cpu_state *c = entry(&cpu_states, scx_bpf_task_cpu(p));
	struct task_state *t = state_of(p);
	u64 length;

	if (!c || !t)
		return;
	t->runtime = p->se.sum_exec_runtime;
	if (t->handed && take_over(c, t))
		return;
	/* It may also have come from another CPU, or been queued by the kernel without asking us. */
	if (!t->seated || t->cpu != c->cpu)
		take_seat(c, p, t, true);
	if (unlikely(t->rescued)) {
		t->rescued = c->in_order = c->grant_is_share = false;
		c->grant_ns = TOKEN_TURN_NS;
	} else if (c->grant_ns && !c->grant_is_share && !has_mail(c) &&
		   is_unrivalled(c, t, c->queued)) {
		/* A token turn is for a thread that has not been ranked here, and now it can be. */
		c->grant_ns = 0;
		c->in_order = true;
	}
	/* A CPU on its way in or out calls neither enqueue nor dispatch, which renew a slice. */
	if (unlikely(t->slice_left < (s64)TOKEN_TURN_NS) && !c->decided)
		t->slice_left = class_of(t)->slice_ns;
	length = begin_turn(c, t);
	if (length != p->scx.slice)
		scx_bpf_task_set_slice(p, length);
}

void BPF_STRUCT_OPS(engine_stopping, struct task_struct *p, bool runnable)
{
	struct cpu_state *c = entry(&cpu_states, scx_bpf_task_cpu(p));
	struct task_state *t = state_of(p);

	if (!c || !t)
		return;
	charge(c, p, t);
	c->lane = NO_LANE;
	c->running = NO_LEVEL;
	c->turn_ends_at = 0;
	c->yielded = false;
	if (!runnable) {
		t->slept_at = bpf_jiffies64();
		t->ushered = false;
		if (t->polls)
			note_polling(t, false);
		if (t->seated)
			leave_seat(c, t);
	} else if (p->scx.slice) {
		/* With slice left, the kernel would keep it here behind a real-time thread. */
		scx_bpf_task_set_slice(p, 0);
	} else if (!c->decided && !c->interlude) {
		/*
		 * A CPU that is going offline skips dispatch and puts the thread in its local queue.
		 * Some kernels then go idle without looking there.
		 */
		kick(c->cpu, 0);
	}
}

bool BPF_STRUCT_OPS(engine_yield, struct task_struct *from, struct task_struct *to)
{
	struct cpu_state *c = entry(&cpu_states, scx_bpf_task_cpu(from));

	if (c)
		c->yielded = true;
	scx_bpf_task_set_slice(from, 0);
	return false;
}

s32 BPF_STRUCT_OPS_SLEEPABLE(engine_init_task, struct task_struct *p, struct scx_init_task_args *args)
{
	struct task_state *t;

	t = bpf_task_storage_get(&task_states, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!t)
		return -ENOMEM;
	t->id.class = MAX_CLASSES - 1; /* counts as the last, until it is classified */
	t->runtime = p->se.sum_exec_runtime;
	t->level = LEVEL_LAST;
	t->unsettled = true;
	return 0;
}

/* It leaves for another scheduling class, perhaps straight from a queue. */
void BPF_STRUCT_OPS(engine_disable, struct task_struct *p)
{
	struct task_state *t = state_of(p);

	if (t)
		unseat(t);
}

/* A real-time thread takes the CPU. The loader drops this where the kernel has SCX_ENQ_IMMED. */
void BPF_STRUCT_OPS(engine_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	struct cpu_state *c = entry(&cpu_states, cpu);

	if (c && c->handed != NO_LEVEL)
		scx_bpf_reenqueue_local();
}

void BPF_STRUCT_OPS(engine_cpu_online, s32 cpu)
{
	AT(notices, cpu)->offline = false;
	AT(notices, cpu)->refusing_until = 0;
}

/* The patrol empties its lanes. */
void BPF_STRUCT_OPS(engine_cpu_offline, s32 cpu)
{
	AT(notices, cpu)->offline = true;
}

static __always_inline s32 prepare_cpu(u32 cpu)
{
	struct cpu_state *c = entry(&cpu_states, cpu);
	struct alarm *alarm = entry(&alarms, cpu);
	s32 error;
	int lane;

	AT(notices, cpu)->offline = !is_online(cpu);
	AT(notices, cpu)->waiting = NO_LEVEL;
	if (!c || !alarm)
		return -EINVAL;
	c->cpu = cpu;
	c->lane = NO_LANE;
	c->running = c->handed = NO_LEVEL;
	c->busy = SHARE_ARREARS_NS; /* so that looking back never wraps */
	bpf_for(lane, 0, SPILL + 1) {
		if (lane >= nr_lanes() && lane < INBOX)
			continue;
		error = scx_bpf_create_dsq(queue_id(cpu, lane), -1);
		if (error)
			return error;
	}
	return bpf_timer_init(&alarm->timer, &alarms, CLOCK_MONOTONIC) ?:
	       bpf_timer_set_callback(&alarm->timer, on_alarm);
}

s32 BPF_STRUCT_OPS_SLEEPABLE(engine_init)
{
	struct alarm *alarm = entry(&patrol, 0);
	s32 error = 0;
	int cpu;

	if (!alarm || scx_bpf_nr_cpu_ids() > nr_cpus)
		return -EINVAL;
	bpf_for(cpu, 0, nr_cpus) {
		error = prepare_cpu(cpu);
		if (error)
			break;
	}
	error = error ?: bpf_timer_init(&alarm->timer, &patrol, CLOCK_MONOTONIC) ?:
		bpf_timer_set_callback(&alarm->timer, on_patrol) ?:
		bpf_timer_start(&alarm->timer, PATROL_INTERVAL_NS, 0);
	return error > 0 || error < -4095 ? -EINVAL : error;
}

void BPF_STRUCT_OPS(engine_exit, struct scx_exit_info *info)
{
	bpf_probe_read_kernel_str(exit_record.reason, sizeof(exit_record.reason), info->reason);
	bpf_probe_read_kernel_str(exit_record.message, sizeof(exit_record.message), info->msg);
	exit_record.kind = info->kind;
}

SCX_OPS_DEFINE(scx_policies,
	.select_cpu = (void *)engine_select_cpu,
	.enqueue = (void *)engine_enqueue,
	.dispatch = (void *)engine_dispatch,
	.running = (void *)engine_running,
	.stopping = (void *)engine_stopping,
	.yield = (void *)engine_yield,
	.init_task = (void *)engine_init_task,
	.disable = (void *)engine_disable,
	.cpu_release = (void *)engine_cpu_release,
	.cpu_online = (void *)engine_cpu_online,
	.cpu_offline = (void *)engine_cpu_offline,
	.init = (void *)engine_init,
	.exit = (void *)engine_exit,
	/* ENQ_LAST: otherwise the kernel keeps a throttled thread running when it is the only one. */
	.flags = SCX_OPS_ENQ_LAST | SCX_OPS_ENQ_EXITING,
	.timeout_ms = WATCHDOG_MS,
	.name = "scx_policies");
