/* Match patterns, and walk a policy's decision graph for one thread. */
#pragma once

#include "classify_state.h"

#define MAX_GLOB_STEPS (1 << 20)

struct matching {
	struct cls_work *work;
	struct rule_graph *graph;
};

static __always_inline bool begin_matching(struct matching *matching, struct cls_work *work)
{
	u32 bank;

	if (!work)
		return false;
	bank = work->bank;
	matching->work = work;
	matching->graph = bpf_map_lookup_elem(&cls_graphs, &bank);
	return matching->graph;
}

/*
 * A wildcard first takes nothing. After a mismatch the latest `*` takes one more character; if it
 * has reached the end of its component, the latest `**` takes one more component.
 */
static long glob_step(u32 step, struct matching *matching)
{
	typeof(matching->work->glob) *at = &matching->work->glob;
	const u8 *pattern = matching->graph->text, *text = matching->work->text;
	u8 wanted = pattern[at->pattern % MAX_PATTERN_TEXT], found = text[at->text % CLS_TEXT];

	if (wanted == ANY_CHARACTERS) {
		at->star_pattern = ++at->pattern;
		at->star_text = at->text;
		return 0;
	}
	if (wanted == ANY_COMPONENTS) {
		at->deep_pattern = ++at->pattern;
		at->deep_text = at->text;
		return at->matched = !pattern[at->pattern % MAX_PATTERN_TEXT];
	}
	if (wanted == found) {
		at->pattern++;
		at->text++;
		if (found == at->separator)
			at->star_pattern = 0;
		return at->matched = !found;
	}
	found = text[at->star_text % CLS_TEXT];
	if (at->star_pattern && found && found != at->separator) {
		at->pattern = at->star_pattern;
		at->text = ++at->star_text;
		return 0;
	}
	found = text[at->deep_text % CLS_TEXT];
	if (!at->deep_pattern || !found)
		return 1;
	/* Until the next slash, the empty pattern at 0 brings us back here. */
	at->pattern = found == '/' ? at->deep_pattern : 0;
	at->text = ++at->deep_text;
	at->star_pattern = 0;
	return 0;
}

/* `separator` is the character that `*` does not cross: a slash in paths, none in names. */
__noinline int cls_glob(struct cls_work *work, u32 pattern, u32 text, u32 separator)
{
	struct matching matching;

	if (!begin_matching(&matching, work))
		return false;
	work->glob = (typeof(work->glob)){ .pattern = pattern, .text = text, .separator = separator };
	bpf_loop(MAX_GLOB_STEPS, glob_step, &matching, 0);
	return work->glob.matched;
}

/* A path that is too long ends at the last ancestor that fits. */
static long append_component(u32 depth, struct matching *matching)
{
	struct cls_work *work = matching->work;
	struct cgroup **ancestors = ((struct cgroup *)work->cgroup)->ancestors;
	struct cgroup *ancestor = PROBE_READ(ancestors[depth + 1]);
	struct kernfs_node *node = PROBE_READ(ancestor->kn);
	const char *name = PROBE_READ(node->name);
	long size = bpf_probe_read_kernel_str(work->text + work->path_end % CLS_TEXT, 256, name);

	if (size <= 0 || work->path_end + size >= CLS_TEXT)
		return 1;
	work->path_end += size;
	work->text[(work->path_end - 1) % CLS_TEXT] = '/';
	return 0;
}

static long match_cgroup_pattern(u32 index, struct matching *matching)
{
	struct cls_work *work = matching->work;

	index %= MAX_CGROUP_PATTERNS;
	if (cls_glob(work, matching->graph->cgroup_patterns[index], PATH_TEXT, '/'))
		work->found.matches[index / 64] |= 1ULL << index % 64;
	return 0;
}

/* Sets work->found. A cgroup's path never changes, so it is matched once for each policy. */
__noinline int cls_match_cgroup(struct cls_work *work)
{
	struct cls_cgroup_key key;
	struct matching matching;
	struct cls_cgroup *known;
	struct kernfs_node *node;
	struct css_set *groups;
	struct cgroup *cgroup;
	u32 slot;

	if (!begin_matching(&matching, work))
		return 0;
	groups = PROBE_READ(TASK(work->task)->cgroups);
	cgroup = PROBE_READ(groups->dfl_cgrp);
	node = PROBE_READ(cgroup->kn);
	key = (struct cls_cgroup_key){ PROBE_READ(node->id), work->rules.serial };
	known = bpf_map_lookup_elem(&cls_cgroups, &key);
	if (known)
		return bpf_probe_read_kernel(&work->found, sizeof(work->found), known);

	work->cgroup = (u64)cgroup;
	work->path_end = PATH_TEXT;
	bpf_loop(PROBE_READ(cgroup->level), append_component, &matching, 0);
	work->text[work->path_end % CLS_TEXT] = 0;
	work->found = (struct cls_cgroup){};
	bpf_loop(work->rules.nr_cgroup_patterns, match_cgroup_pattern, &matching, 0);

	/* Linux 6.1 copies into a map from another map, but not from a function's argument. */
	slot = work->slot;
	work = bpf_map_lookup_elem(&cls_work, &slot);
	if (work)
		bpf_map_update_elem(&cls_cgroups, &key, &work->found, BPF_NOEXIST);
	return 0;
}

static long take_test(u32 step, struct matching *matching)
{
	struct cls_work *work = matching->work;
	struct rule_test *test = &matching->graph->tests[work->test % MAX_TESTS];
	bool yes = true;

	switch (test->kind) {
	case TEST_MARK:
		work->marks |= test->a;
		break;
	case TEST_COMM:
	case TEST_PROCESS:
		yes = cls_glob(work, test->a, test->kind == TEST_COMM ? COMM_TEXT : PROCESS_TEXT, 0);
		break;
	case TEST_CGROUP:
		yes = work->found.matches[test->a % MAX_CGROUP_PATTERNS / 64] >> test->a % 64 & 1;
		break;
	case TEST_UID:
		yes = work->uid - test->a <= test->b - test->a;
		break;
	case TEST_FACT:
		yes = work->facts & test->a;
		break;
	default:
		work->class = test->a;
		work->rule = test->b;
		return 1;
	}
	work->test = yes ? test->yes : test->no;
	return 0;
}

/* Follows the graph from the test `entry`, and sets work->marks, class and rule. */
__noinline int cls_decide(struct cls_work *work, u32 entry)
{
	struct matching matching;

	if (!begin_matching(&matching, work))
		return 0;
	work->test = entry;
	work->marks = 0;
	bpf_loop(MAX_TESTS, take_test, &matching, 0);
	return 0;
}
