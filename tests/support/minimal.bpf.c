/* The least that sched_ext accepts: the kernel's own FIFO. Macros give it faults. */
#include "scx.h"

char LICENSE[] SEC("license") = "GPL";

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} starts SEC(".maps");

s32 BPF_STRUCT_OPS_SLEEPABLE(minimal_init)
{
#if defined(UNCHECKED_LOOKUP)
	u64 *count = bpf_map_lookup_elem(&starts, &(u32){ 0 });

	*count = 1;
#elif defined(FAILING_INIT)
	return -ENOMEM;
#endif
	return 0;
}

SCX_OPS_DEFINE(minimal_ops, .init = (void *)minimal_init, .name = "minimal");
