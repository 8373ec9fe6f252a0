/*
 * Times every wait for a CPU and every turn on one, from tracepoints, under any scheduler.
 *
 * A wait begins when a thread is woken, or leaves a CPU while still runnable, and ends when it
 * gets a CPU. The CPU remembers that wait, and adds it and the turn that follows to a row when
 * the turn ends, so that a switch costs one hash lookup.
 *
 * Rows belong to a window. The reader starts a new one, runs `end_turn_now` on each CPU, and
 * then has the old rows to itself.
 */
#include "observe_rows.h"

char LICENSE[] SEC("license") = "GPL";

#define MAX_PIDS 1024 /* as in scope.py */
#define STARVED_NS (500 * NSEC_PER_MSEC)

const volatile bool only_wanted_pids;

u64 began_at; /* older waits count from here */

struct thread {
	u64 queued_at; /* 0 once the wait is over */
	u64 queued_for; /* the turn that the thread waits for, or last waited for */
	struct identity identity;
};

struct starved {
	struct label label;
	u64 wait_ns;
	u32 pid;
} *keep_starved_in_btf;

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct turn);
} turns SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_PIDS);
	__type(key, u32);
	__type(value, bool);
} wanted_pids SEC(".maps");

static __always_inline bool observed(struct task_struct *p)
{
	u32 pid = p->pid ? visible_pid(p) : 0;

	if (!only_wanted_pids)
		return pid;
	return bpf_map_lookup_elem(&wanted_pids, &pid);
}

/* Numbers a thread's turns. The kernel's count goes up just before the thread leaves a CPU. */
static __always_inline u64 turn_number(struct task_struct *p)
{
	return p->nvcsw + p->nivcsw + 1;
}

/* Waking a thread that is still running, or already queued, starts no wait. */
static __always_inline void begin_wait(struct thread *thread, u64 number, u64 now)
{
	if (thread && thread->queued_for < number) {
		thread->queued_at = now;
		thread->queued_for = number;
	}
}

static __always_inline u64 waited(u64 queued_at, u64 now)
{
	u64 since = queued_at > began_at ? queued_at : began_at;

	return now > since ? now - since : 1;
}

static __always_inline void begin_turn(struct turn *turn, struct task_struct *p, u64 now,
				       bool after_wait)
{
	struct thread *thread = bpf_task_storage_get(&threads, p, 0, 0);
	u64 number = turn_number(p);

	turn->wait_ns = 0;
	if (!thread) {
		turn->since = 0;
		if (after_wait && observed(p))
			__sync_fetch_and_add(&dropped, 1);
		return;
	}
	if (after_wait && likely(thread->queued_for == number)) {
		turn->wait_ns = waited(thread->queued_at, now);
	} else {
		thread->queued_for = number;
		if (after_wait)
			__sync_fetch_and_add(&dropped, 1);
	}
	thread->queued_at = 0;

	turn->since = now;
	describe(&turn->label, &thread->identity, p, false);
	turn->key = key_of(&turn->label);
}

static __always_inline struct turn *this_turn(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&turns, &zero);
}

/*
 * Storage is never made on a wake-up or a switch: older kernels may then wake kswapd, under the
 * scheduler's own locks.
 */
static __always_inline struct thread *adopt(struct task_struct *p)
{
	if (!observed(p))
		return NULL;
	return bpf_task_storage_get(&threads, p, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline int woken(struct task_struct *p)
{
	struct thread *thread = bpf_task_storage_get(&threads, p, 0, 0);

	if (thread)
		begin_wait(thread, turn_number(p), bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/task_newtask")
int BPF_PROG(on_new_thread, struct task_struct *p)
{
	adopt(p);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_first_wakeup, struct task_struct *p)
{
	return woken(p);
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct *p)
{
	return woken(p);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct turn *turn = this_turn();
	u64 now = bpf_ktime_get_ns();

	if (!turn)
		return 0;
	end_turn(turn, prev, now);
	/* A thread that is preempted on its way to sleep stays queued, whatever its state says. */
	if (prev->pid && (preempted || prev->__state == TASK_RUNNING))
		begin_wait(bpf_task_storage_get(&threads, prev, 0, 0), turn_number(prev), now);
	begin_turn(turn, next, now, true);
	return 0;
}

/* Run by the reader on each CPU, so that a thread which never leaves its CPU is counted too. */
SEC("raw_tp")
int end_turn_now(void *ctx)
{
	struct task_struct *p = bpf_get_current_task_btf();
	struct turn *turn = this_turn();
	u64 now = bpf_ktime_get_ns();

	if (!turn)
		return 0;
	if (!began_at)
		began_at = now;
	end_turn(turn, p, now);
	begin_turn(turn, p, now, false);
	return 0;
}

/* Adopts the threads that are older than the observer, and lists those that are starving. */
SEC("iter/task")
int survey(struct bpf_iter__task *ctx)
{
	struct task_struct *p = ctx->task;
	struct starved starved = {};
	struct identity identity;
	struct thread *thread;
	u64 number, queued_at;

	note_reader();
	if (!p || !(thread = adopt(p)))
		return 0;
	/* In this order, a thread that falls asleep meanwhile is not taken to be waiting. */
	number = turn_number(p);
	barrier();
	if (p->__state != TASK_RUNNING && thread->queued_for != number)
		return 0;
	begin_wait(thread, number, bpf_ktime_get_ns());
	queued_at = READ_ONCE(thread->queued_at);
	starved.wait_ns = waited(queued_at, bpf_ktime_get_ns());
	if (!queued_at || starved.wait_ns < STARVED_NS)
		return 0;
	identity = thread->identity; /* a copy, since the thread may get a CPU meanwhile */
	describe(&starved.label, &identity, p, true);
	starved.pid = visible_pid(p);
	bpf_seq_write(ctx->meta->seq, &starved, sizeof(starved));
	return 0;
}
