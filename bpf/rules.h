/*
 * What the classifier shares with Python (pyctl/classify/).
 *
 * A policy's rules arrive compiled to a decision graph: each test asks one question about a
 * thread and names the test that follows a yes and a no. Lists, exclusions and confinement all
 * reduce to that, so the kernel knows nothing of them.
 */
#pragma once

#include "base.h"

enum classifier_limits {
	MAX_CLASSES = 16,
	MAX_MARKS = 16,
	MAX_TESTS = 16384,
	MAX_PATTERN_TEXT = 131072,
	MAX_CGROUP_PATTERNS = 2048,
};

/* In place of a rule's index. */
enum rule_codes {
	RULE_NONE = 0xffff,	/* no rule matched */
	RULE_OUTSIDE = 0xfffe,	/* the policy is confined to other cgroups or users */
};

enum test_kind {
	TEST_VERDICT,	/* stop: the class is `a`, by rule `b` */
	TEST_MARK,	/* give the thread the marks `a`; always yes */
	TEST_COMM,	/* its name matches the pattern at offset `a` */
	TEST_PROCESS,	/* its main thread's name does */
	TEST_CGROUP,	/* its cgroup matches cgroup pattern number `a` */
	TEST_UID,	/* `a` <= its real uid <= `b` */
	TEST_FACT,	/* it has one of the facts `a` */
};

/* The facts below these are relations: bit N says that a relative has mark N. */
enum fact {
	FACT_KERNEL = 1 << MAX_MARKS,
	FACT_MAIN_THREAD = FACT_KERNEL << 1,
	FACT_INHERITED = FACT_KERNEL << 2,
};

/* Patterns end in NUL. A cgroup pattern has a slash after each component, and none before. */
enum wildcard {
	ANY_CHARACTERS = '*',
	ANY_COMPONENTS = '\n', /* takes the place of a component and its slash */
};

struct rule_test {
	enum test_kind kind;
	u16 yes, no;
	u32 a, b;
};

struct rule_graph {
	struct rule_test tests[MAX_TESTS];
	u32 cgroup_patterns[MAX_CGROUP_PATTERNS];	/* offsets into `text` */
	u8 text[MAX_PATTERN_TEXT];			/* text[0] is NUL and no pattern's start */
};

/* Describes the graph of the same index. Written after it, and zeroed before it is rewritten. */
struct rule_bank {
	u64 serial;		/* differs for every graph ever written */
	u32 generation;		/* the one in which it is, or will be, in force */
	u32 nr_cgroup_patterns;
	u16 class_entry;	/* the first test on the way to a class */
	u16 marks_entry;	/* and on the way to a thread's marks */
	u16 process_entry;	/* and to a mark if any `process` pattern matches its own name */
	u16 marks;		/* those in use. A mark is seen by its thread's own process, but */
	u16 lineage_marks;	/* these by the processes that descend from it, */
	u16 worker_marks;	/* and these by the process that it works for */
};

/* What the scan reports for each thread. Pids are those of the reader's namespace. */
struct seen_thread {
	u32 tid, pid;
	u64 cgroup_id;
	u32 generation;
	u16 class, rule;
	char comm[16];
};
