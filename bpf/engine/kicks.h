/* SPDX-License-Identifier: GPL-2.0 */
/* Making a CPU think again, in a way that is safe while CPUs go offline. */
#pragma once

#include "state.h"

__noinline bool is_online(u32 cpu)
{
	const struct cpumask *online = scx_bpf_get_online_cpumask();
	bool found = bpf_cpumask_test_cpu(cpu, online);

	scx_bpf_put_cpumask(online);
	return found;
}

/*
 * A CPU still wakes threads after its interrupts are gone. An irq_work raised then, as by a kick or
 * a timer, is never run. It blocks all later ones there, even after the CPU has come back, and the
 * kernel needs one to eject or unload a scheduler.
 */
static __always_inline bool may_raise_irq_work(void)
{
	u32 cpu = bpf_get_smp_processor_id();

	return likely(!AT(notices, cpu)->offline) || is_online(cpu);
}

/* One that is left out only delays a thread until the turn ends or the patrol comes by. */
static __always_inline void kick(u32 cpu, u64 flags)
{
	if (may_raise_irq_work())
		scx_bpf_kick_cpu(cpu, flags);
}
