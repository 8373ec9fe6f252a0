# Prometheus alert rules for the metrics of `scxctl export`.
groups:
  - name: scx-policies
    rules:
      # The counter catches an ejection that the service has already recovered from.
      - alert: ScxSchedulerEjected
        expr: >-
          max without (state) (scx_scheduler_state{state="ejected"}) == 1
          or increase(scx_scheduler_ejections_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The kernel ejected the scheduler on {{ $labels.instance }}.
          description: Run `scxctl status` there for the kernel's reason.

      # `critical` is the trainers' class in the built-in policies.
      - alert: ScxTrainerLatencyHigh
        expr: >-
          histogram_quantile(0.99, rate(scx_cpu_wait_seconds_bucket{class="critical"}[5m])) > 0.002
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Trainers on {{ $labels.instance }} wait over 2 ms for a CPU at the 99th percentile.
          description: Run `scxctl why PID` there to see who holds the CPU.

      # A wait enters the histogram only when it ends, so the rule above cannot see this.
      - alert: ScxTrainerStarved
        expr: scx_starved_threads{class="critical"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A trainer on {{ $labels.instance }} gets no CPU.
          description: Run `scxctl top` there, and look for a real-time thread or a CPU limit.
