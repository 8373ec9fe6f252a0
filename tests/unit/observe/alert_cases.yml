# Input for `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'scx_scheduler_state{instance="down", state="ejected"}', values: 1x30}
      - {series: 'scx_scheduler_ejections_total{instance="down"}', values: 0x10 1x20}
      - {series: 'scx_scheduler_state{instance="recovered", state="ejected"}', values: 0x30}
      - {series: 'scx_scheduler_ejections_total{instance="recovered"}', values: 0x10 1x20}
      - {series: 'scx_scheduler_state{instance="well", state="ejected"}', values: 0x30}
      - {series: 'scx_scheduler_ejections_total{instance="well"}', values: 3x30}

      - {series: 'scx_cpu_wait_seconds_bucket{instance="slow", class="critical", le="0.001024"}', values: 0+90x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="slow", class="critical", le="0.008192"}', values: 0+100x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="slow", class="critical", le="+Inf"}', values: 0+100x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="well", class="critical", le="0.001024"}', values: 0+100x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="well", class="critical", le="+Inf"}', values: 0+100x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="well", class="other", le="0.008192"}', values: 0x30}
      - {series: 'scx_cpu_wait_seconds_bucket{instance="well", class="other", le="+Inf"}', values: 0+100x30}

      - {series: 'scx_starved_threads{instance="stuck", class="critical"}', values: 1x30}
      - {series: 'scx_starved_threads{instance="well", class="other"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ScxSchedulerEjected", instance="down"}', value: 1}
          - {labels: '{alertname="ScxSchedulerEjected", instance="recovered"}', value: 1}
          - {labels: '{alertname="ScxTrainerLatencyHigh", instance="slow"}', value: 1}
          - {labels: '{alertname="ScxTrainerStarved", instance="stuck"}', value: 1}
