/* The classifier without the engine. It classifies at each switch and keeps a log per thread. */
#include "../../bpf/classify.h"

struct log {
	u32 switches, slow_paths, rule_runs;
	u32 classes[2]; /* a bit for each class that it was given, by bank */
};

CLS_MAP(identities, TASK_STORAGE, int, struct identity, 0, BPF_F_NO_PREALLOC);
CLS_MAP(logs, HASH, u32, struct log, 1024, 0); /* by tid; the test adds those that it follows */

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, struct task_struct *prev, struct task_struct *next)
{
	struct identity *id = bpf_task_storage_get(&identities, next, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	u32 tid = next->pid;
	struct log *log = bpf_map_lookup_elem(&logs, &tid);
	u16 rule;
	bool slow;

	if (!id || !tid)
		return 0;
	rule = id->rule;
	id->rule = RULE_OUTSIDE - 1; /* overwritten only if the rules run */
	slow = classify(next, id);
	if (log) {
		log->switches++;
		log->slow_paths += slow;
		log->rule_runs += id->rule != RULE_OUTSIDE - 1;
		log->classes[id->generation & 1] |= 1 << id->class;
	}
	if (id->rule == RULE_OUTSIDE - 1)
		id->rule = rule;
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
