# Prometheus alert rules for weir. Add this file to rule_files, and scrape weir as the job "weir".
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: weir does not answer, and a stopped weir is a cut cable.

      - alert: WeirLinkDown
        expr: weir_port_up == 0 unless weir_port_held_down == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Port {{ $labels.port }} has no link.

      - alert: WeirLosslessClassLost
        expr: sum without (reason) (increase(weir_class_dropped_packets_total[5m])) > 0 and weir_class_lossless == 1
        labels: {severity: critical}
        annotations:
          summary: Lossless class {{ $labels.class }} lost frames from port {{ $labels.port }}.

      # The NIC drops before weir classifies, so these frames are in no class's count.
      - alert: WeirLosslessPortLost
        expr: >
          sum without (reason) (
            increase(weir_port_nic_dropped_packets_total{reason=~"out_of_buffer|port_buffer|socket_full"}[5m])
          ) > 0 and weir_port_lossless_armed
        labels: {severity: critical}
        annotations:
          summary: The NIC of lossless port {{ $labels.port }} ran out of buffers.

      - alert: WeirLosslessNotArmed
        expr: weir_port_lossless_armed == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Port {{ $labels.port }} cannot hold its sender back. Run weir doctor.

      - alert: WeirPauseStorm
        expr: rate(weir_port_paused_seconds_total{direction="receive"}[2m]) > 0.9
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The neighbour keeps port {{ $labels.port }} paused in priority {{ $labels.priority }}.

      - alert: WeirWatchdogTripped
        expr: increase(weir_port_watchdog_trips_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Frames for port {{ $labels.port }} were stuck, and the watchdog dropped them.

      - alert: WeirDelayDropTimeout
        expr: increase(weir_port_delay_drop_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The NIC of port {{ $labels.port }} gave up waiting for buffers.

      - alert: WeirWorkerNearSaturation
        expr: rate(weir_worker_busy_seconds_total[2m]) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker on core {{ $labels.core }} is busy over 90% of the time. Add a core.

      - alert: WeirQueueNeverEmpties
        expr: weir_class_backlogged_seconds > 600
        labels: {severity: info}
        annotations:
          summary: The queue of class {{ $labels.class }} has not emptied for 10 minutes. A steady stream needs a higher rate.

      - alert: WeirFlowTableFull
        expr: sum without (class, port) (increase(weir_class_flow_overflow_packets_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: New flows share a queue. Raise memory.flows.

      - alert: WeirReloadFailed
        expr: weir_config_last_reload_successful == 0
        labels: {severity: warning}
        annotations:
          summary: The last reload was refused, so the file is not what is in force. The log says why.
