/*
 * What every BPF program needs: types, sections, maps, helpers and CO-RE.
 * The names are libbpf's, so code from the kernel's documentation reads the same here.
 */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)
#define U32_MAX (~0U)
#define U64_MAX (~0ULL)
#define NSEC_PER_USEC 1000ULL
#define NSEC_PER_MSEC 1000000ULL
#define NSEC_PER_SEC 1000000000ULL

#define ENOENT 2
#define E2BIG 7
#define ENOMEM 12
#define EBUSY 16
#define EEXIST 17
#define EINVAL 22

#define SEC(name) __attribute__((section(name), used))
#define __always_inline inline __attribute__((always_inline))
#define __noinline __attribute__((noinline))
#define __weak __attribute__((weak))
#define __ksym __attribute__((section(".ksyms")))
#define __kconfig __attribute__((section(".kconfig")))
#define __kptr __attribute__((btf_type_tag("kptr")))
#define __arg_trusted __attribute__((btf_decl_tag("arg:trusted")))
#define __arg_nonnull __attribute__((btf_decl_tag("arg:nonnull")))

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define offsetof(type, field) __builtin_offsetof(type, field)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))
#define WRITE_ONCE(x, value) (*(volatile typeof(x) *)&(x) = (value))
#define barrier() asm volatile("" ::: "memory")
/* Hides a value from the optimiser, which would drop a bounds check that the verifier needs. */
#define barrier_var(x) asm volatile("" : "+r"(x))

/*
 * A kernel function that returns bool sets only the low byte of its register, while clang tests all
 * of it. Such functions are declared with this type, and called through AS_BOOL.
 */
typedef u32 kernel_bool;
#define AS_BOOL(call) ((u8)(call) != 0)

/* Maps */

#define __uint(name, value) int (*name)[value]
#define __type(name, type) typeof(type) *name
#define __array(name, type) typeof(type) *name[]

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERCPU_HASH = 5,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
	BPF_MAP_TYPE_QUEUE = 22,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
	BPF_MAP_TYPE_CGRP_STORAGE = 32,
};

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_EXIST 2
#define BPF_F_NO_PREALLOC (1U << 0)
#define BPF_F_MMAPABLE (1U << 10)
#define BPF_F_INNER_MAP (1U << 12)
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_F_TIMER_ABS 1
#define BPF_F_TIMER_CPU_PIN 2
#define CLOCK_MONOTONIC 1

/* The verifier knows these by name and size. */
struct bpf_spin_lock { u32 val; };
struct bpf_timer { u64 opaque[2]; };
struct bpf_iter_num { u64 opaque[1]; };

/* Helpers, by their numbers in the kernel's ABI */

#define HELPER(number, result, name, ...) \
	static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)number

struct cgroup;
struct seq_file;
struct task_struct;

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(5, u64, bpf_ktime_get_ns, void);
HELPER(7, u32, bpf_get_prandom_u32, void);
HELPER(8, u32, bpf_get_smp_processor_id, void);
HELPER(14, u64, bpf_get_current_pid_tgid, void);
HELPER(93, long, bpf_spin_lock, struct bpf_spin_lock *lock);
HELPER(94, long, bpf_spin_unlock, struct bpf_spin_lock *lock);
HELPER(112, long, bpf_probe_read_user, void *to, u32 size, const void *from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, const void *from);
HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 size, const void *from);
HELPER(118, u64, bpf_jiffies64, void);
HELPER(127, long, bpf_seq_write, struct seq_file *file, const void *data, u32 size);
HELPER(130, long, bpf_ringbuf_output, void *ring, void *data, u64 size, u64 flags);
HELPER(156, void *, bpf_task_storage_get, void *map, struct task_struct *p, void *init, u64 flags);
HELPER(157, long, bpf_task_storage_delete, void *map, struct task_struct *p);
HELPER(158, struct task_struct *, bpf_get_current_task_btf, void);
HELPER(169, long, bpf_timer_init, struct bpf_timer *timer, void *map, u64 clock);
HELPER(170, long, bpf_timer_set_callback, struct bpf_timer *timer, void *callback);
HELPER(171, long, bpf_timer_start, struct bpf_timer *timer, u64 ns, u64 flags);
HELPER(172, long, bpf_timer_cancel, struct bpf_timer *timer);
HELPER(175, void *, bpf_task_pt_regs, struct task_struct *p);
HELPER(177, long, bpf_trace_vprintk, const char *format, u32 size, const void *args, u32 args_size);
HELPER(181, long, bpf_loop, u32 count, void *callback, void *context, u64 flags);
HELPER(194, void *, bpf_kptr_xchg, void *slot, void *pointer);
HELPER(195, void *, bpf_map_lookup_percpu_elem, void *map, const void *key, u32 cpu);
HELPER(210, void *, bpf_cgrp_storage_get, void *map, struct cgroup *cgrp, void *init, u64 flags);

/* Calls `function(format, args, size)` with integers and kernel strings packed as u64. */
#define WITH_FORMAT(function, text, ...) ({					\
	static char format[] = text; /* kfuncs refuse read-only memory */	\
	ANY_CONVERSION(u64 args[] = { 0, ##__VA_ARGS__ };)			\
	function(format, sizeof(args) > 8 ? args + 1 : args, sizeof(args) - 8);	\
})
#define ANY_CONVERSION(...)						\
	_Pragma("clang diagnostic push")				\
	_Pragma("clang diagnostic ignored \"-Wint-conversion\"")	\
	__VA_ARGS__							\
	_Pragma("clang diagnostic pop")

/* Writes a line to /sys/kernel/tracing/trace_pipe. */
#define bpf_printk(...) WITH_FORMAT(trace_line, __VA_ARGS__)
#define trace_line(format, args, size) bpf_trace_vprintk(format, sizeof(format), args, size)

/* Loops that the verifier checks once, not once per turn. Linux 6.4 and later. */

int bpf_iter_num_new(struct bpf_iter_num *it, int start, int end) __ksym __weak;
int *bpf_iter_num_next(struct bpf_iter_num *it) __ksym __weak;
void bpf_iter_num_destroy(struct bpf_iter_num *it) __ksym __weak;

/* Destroyed however the loop ends. clang 14 emits BTF for `destroy` only if code names it too. */
#define ITERATOR(kind, it, ...)								\
	struct bpf_iter_##kind it __attribute__((cleanup(bpf_iter_##kind##_destroy))),	\
	*started_ __attribute__((unused)) =						\
		(bpf_iter_##kind##_new(&it, __VA_ARGS__), (void)bpf_iter_##kind##_destroy, NULL)

/* `for (i = start; i < end; i++)`. The range is checked again to give the verifier its bounds. */
#define bpf_for(i, start, end)								\
	for (ITERATOR(num, range_, start, end);						\
	     ({										\
		int *next_ = bpf_iter_num_next(&range_);				\
		next_ && ((i) = *next_, (i) >= (start) && (i) < (end));			\
	     });)

/* `item` takes each value of the kernel iterator bpf_iter_KIND. */
#define bpf_for_each(kind, item, ...) \
	for (ITERATOR(kind, each_, __VA_ARGS__); ((item) = bpf_iter_##kind##_next(&each_));)
#define BPF_FOR_EACH_ITER (&each_)

/* CO-RE: libbpf answers these from the running kernel's BTF. */

#define bpf_core_field_exists(field) __builtin_preserve_field_info(field, 2)
#define bpf_core_field_offset(field) __builtin_preserve_field_info(field, 0)
#define bpf_core_type_exists(type) __builtin_preserve_type_info(*(typeof(type) *)0, 0)
#define bpf_core_type_size(type) __builtin_preserve_type_info(*(typeof(type) *)0, 1)
#define bpf_core_enum_value_exists(type, name) \
	__builtin_preserve_enum_value(*(typeof(type) *)name, 0)
#define bpf_core_enum_value(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 1)
/* One test per branch: clang merges `a || b` into pointer arithmetic, which cannot be loaded. */
#define bpf_ksym_exists(weak_symbol) (!!(weak_symbol))

/* Reads a field through a pointer that the verifier does not track; zero if that faults. */
#define PROBE_READ(field) ({					\
	typeof(field) value_;					\
	bpf_probe_read_kernel((void *)&value_, sizeof(value_), &(field));	\
	value_;							\
})

/* Gives an untracked pointer its kernel type, for reading only. Linux 6.2 and later. */
void *bpf_rdonly_cast(const void *pointer, u32 type_id) __ksym __weak;
#define bpf_core_cast(pointer, type) \
	((type *)bpf_rdonly_cast(pointer, __builtin_btf_type_id(*(type *)0, 1)))

/*
 * A program whose arguments arrive as an array of u64, with up to six named parameters:
 *
 *	SEC("tp_btf/sched_wakeup")
 *	int BPF_PROG(on_wakeup, struct task_struct *p) { ... }
 */
#define BPF_PROG(name, ...)								\
	name(u64 *ctx);									\
	static __always_inline typeof(name(0)) name##_body(u64 *ctx, ##__VA_ARGS__);	\
	typeof(name(0)) name(u64 *ctx)							\
	{										\
		ANY_CONVERSION(return name##_body(ctx CTX_ARGS(__VA_ARGS__));)		\
	}										\
	static __always_inline typeof(name(0)) name##_body(u64 *ctx, ##__VA_ARGS__)

#define CTX_ARGS(...) EIGHTH(, ##__VA_ARGS__, CTX_6, CTX_5, CTX_4, CTX_3, CTX_2, CTX_1, CTX_0)()
#define EIGHTH(a, b, c, d, e, f, g, chosen, ...) chosen
#define CTX_0()
#define CTX_1() , ctx[0]
#define CTX_2() CTX_1(), ctx[1]
#define CTX_3() CTX_2(), ctx[2]
#define CTX_4() CTX_3(), ctx[3]
#define CTX_5() CTX_4(), ctx[4]
#define CTX_6() CTX_5(), ctx[5]
