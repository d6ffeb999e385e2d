# promtool test rules monitoring/alerts_test.yml
# Each case has a series that must fire beside one that must not.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: a weir or a link is down
    interval: 30s
    input_series:
      - {series: 'up{job="weir", instance="one"}', values: 1 0x20}
      - {series: 'up{job="weir", instance="two"}', values: 1x20}
      - {series: 'weir_port_up{port="wan"}', values: 0x20}
      - {series: 'weir_port_up{port="lan"}', values: 0x20}
      - {series: 'weir_port_held_down{port="wan"}', values: 0x20}
      - {series: 'weir_port_held_down{port="lan"}', values: 1x20}
    alert_rule_test:
      - alertname: WeirDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: weir, instance: one}
            exp_annotations: {summary: "weir does not answer, and a stopped weir is a cut cable."}
      - alertname: WeirLinkDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, port: wan}
            exp_annotations: {summary: Port wan has no link.}

  - name: loss where there should be none
    interval: 30s
    input_series:
      - {series: 'weir_class_dropped_packets_total{class="roce", port="wan", reason="watchdog"}', values: 0 0 1x30}
      - {series: 'weir_class_dropped_packets_total{class="web", port="wan", reason="queue_full"}', values: 0+900x30}
      - {series: 'weir_class_lossless{class="roce", port="wan"}', values: 1x30}
      - {series: 'weir_class_lossless{class="web", port="wan"}', values: 0x30}
      - {series: 'weir_port_nic_dropped_packets_total{port="wan", reason="out_of_buffer"}', values: 0 0 5x30}
      - {series: 'weir_port_nic_dropped_packets_total{port="wan", reason="rule"}', values: 0+900x30}
      - {series: 'weir_port_nic_dropped_packets_total{port="lan", reason="out_of_buffer"}', values: 0 0 5x30}
      - {series: 'weir_port_lossless_armed{port="wan"}', values: 1x10 0x20}
    alert_rule_test:
      - alertname: WeirLosslessClassLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, class: roce, port: wan}
            exp_annotations: {summary: Lossless class roce lost frames from port wan.}
      - {alertname: WeirLosslessClassLost, eval_time: 10m}
      - alertname: WeirLosslessPortLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, port: wan}
            exp_annotations: {summary: The NIC of lossless port wan ran out of buffers.}
      - {alertname: WeirLosslessPortLost, eval_time: 10m}
      - {alertname: WeirLosslessNotArmed, eval_time: 2m}
      - alertname: WeirLosslessNotArmed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, port: wan}
            exp_annotations: {summary: Port wan cannot hold its sender back. Run weir doctor.}

  - name: pause
    interval: 30s
    input_series:
      - {series: 'weir_port_paused_seconds_total{port="lan", direction="receive", priority="3"}', values: 0+29.7x20}
      - {series: 'weir_port_paused_seconds_total{port="lan", direction="receive", priority="4"}', values: 0+15x20}
      - {series: 'weir_port_paused_seconds_total{port="wan", direction="transmit", priority="3"}', values: 0+29.7x20}
      - {series: 'weir_port_watchdog_trips_total{port="lan"}', values: 0x5 1x20}
      - {series: 'weir_port_watchdog_trips_total{port="wan"}', values: 4x20}
      - {series: 'weir_port_delay_drop_timeouts_total{port="wan"}', values: 0x5 1x20}
      - {series: 'weir_port_delay_drop_timeouts_total{port="lan"}', values: 4x20}
    alert_rule_test:
      - alertname: WeirPauseStorm
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, port: lan, direction: receive, priority: "3"}
            exp_annotations: {summary: The neighbour keeps port lan paused in priority 3.}
      - alertname: WeirWatchdogTripped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, port: lan}
            exp_annotations: {summary: "Frames for port lan were stuck, and the watchdog dropped them."}
      - alertname: WeirDelayDropTimeout
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, port: wan}
            exp_annotations: {summary: The NIC of port wan gave up waiting for buffers.}

  - name: running out of room
    interval: 30s
    input_series:
      - {series: 'weir_worker_busy_seconds_total{core="2"}', values: 0+29x30}
      - {series: 'weir_worker_busy_seconds_total{core="3"}', values: 0+20x30}
      - {series: 'weir_class_backlogged_seconds{class="video", port="wan"}', values: 0+30x30}
      - {series: 'weir_class_backlogged_seconds{class="web", port="wan"}', values: 2x30}
      - {series: 'weir_class_flow_overflow_packets_total{class="web", port="wan"}', values: 0x10 7x20}
    alert_rule_test:
      - {alertname: WeirWorkerNearSaturation, eval_time: 4m}
      - alertname: WeirWorkerNearSaturation
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, core: "2"}
            exp_annotations: {summary: The worker on core 2 is busy over 90% of the time. Add a core.}
      - alertname: WeirQueueNeverEmpties
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, class: video, port: wan}
            exp_annotations:
              summary: The queue of class video has not emptied for 10 minutes. A steady stream needs a higher rate.
      - {alertname: WeirFlowTableFull, eval_time: 4m}
      - alertname: WeirFlowTableFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: New flows share a queue. Raise memory.flows.}

  - name: a reload fails, and a later one succeeds
    interval: 30s
    input_series:
      - {series: weir_config_last_reload_successful, values: 1 0x5 1x10}
    alert_rule_test:
      - alertname: WeirReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last reload was refused, so the file is not what is in force. The log says why.
      - {alertname: WeirReloadFailed, eval_time: 5m}
