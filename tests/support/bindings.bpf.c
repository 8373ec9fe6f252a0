/* One of each thing that pyctl.bpf binds. */
#include "kernel.h"

char LICENSE[] SEC("license") = "GPL";

enum sizes { SMALL = 3 };

struct awkward {
	char name[5];
	u64 wide;
	u32 bits : 3;
	union {
		s16 negative;
		u8 raw[3];
	};
	bool flag;
	enum sizes size;
};

struct request {
	u32 key;
	u32 answer;
};

const volatile u32 factor = 2;
u32 offset = 7;
u64 calls;
struct awkward filled;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct awkward);
} table SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, u32);
} per_cpu SEC(".maps");

SEC("syscall")
int answer(struct request *request)
{
	u32 key = request->key;
	struct awkward *found = bpf_map_lookup_elem(&table, &key);

	filled = (struct awkward){ "abc", 1ULL << 40, 7, { -5 }, true, SMALL };
	request->answer = found ? found->wide * factor + offset : 0;
	return found ? found->negative : 1;
}

SEC("raw_tp")
int count_here(void *ctx)
{
	u32 *count = bpf_map_lookup_elem(&per_cpu, &(u32){ 1 });

	if (count)
		*count += 1;
	return 0;
}

SEC("uprobe")
int on_call(void *ctx)
{
	calls++;
	return 0;
}

SEC("iter/task")
int list_tids(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (task)
		bpf_seq_write(ctx->meta->seq, &(struct request){ task->pid }, sizeof(struct request));
	return 0;
}
