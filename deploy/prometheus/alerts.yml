# Each alert has an entry of the same name in docs/runbook.md.
groups:
  - name: tsmend
    rules:
      - alert: TsmendDown
        expr: up{job="tsmend"} == 0 or absent(up{job="tsmend"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: tsmend does not answer

      - alert: TsmendNotReady
        expr: tsmend_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: tsmend is still restoring or waiting for the broker

      - alert: TsmendStalled
        expr: >
          time() - tsmend_last_commit_timestamp_seconds > 120
          and sum without (partition) (tsmend_lag_messages) > 0
          and tsmend_ready == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Messages wait, and nothing is committed

      - alert: TsmendMessagesExpired
        expr: >
          increase(tsmend_expired_messages_total[1h]) > 0
          or (tsmend_expired_messages_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: Retention removed messages before they were repaired

      - alert: TsmendRejecting
        expr: >
          sum without (outcome) (rate(tsmend_messages_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(tsmend_messages_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of messages are rejected

      - alert: TsmendUnrepaired
        expr: >
          sum without (reason, method) (rate(tsmend_repairs_total{method="none"}[30m]))
          / sum without (reason, method) (rate(tsmend_repairs_total{reason!="drift"}[30m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of faulty points go out as null

      # The last minute counts, so that the alert outlasts a daemon's restart and a partition's move.
      - alert: TsmendSeriesUnhealthy
        expr: max by (job, sensor, channel, cause) (last_over_time(tsmend_unhealthy_since_timestamp_seconds[1m]))
        labels: {severity: warning}
        annotations:
          summary: "Channel {{ $labels.channel }} of sensor {{ $labels.sensor }} is unhealthy: {{ $labels.cause }}"

      - alert: TsmendManySeriesUnhealthy
        expr: sum without (cause) (tsmend_unhealthy_series) > 100
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} series are unhealthy, and only 100 have an alert of their own"

      - alert: TsmendStatusStale
        expr: increase(tsmend_series_topic_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The series topic cannot be written, so tsmend status is out of date

      - record: instance:tsmend_shadow_error:ratio1d
        expr: >
          increase(tsmend_shadow_error_total{method="model"}[1d])
          / ignoring (method) (increase(tsmend_shadow_error_total{method="hold"}[1d]) > 0)
          and increase(tsmend_shadow_points_total[1d]) >= 200

      - alert: TsmendAccuracyDrift
        expr: >
          instance:tsmend_shadow_error:ratio1d > 1.1
          or instance:tsmend_shadow_error:ratio1d > 1.3 * avg_over_time(instance:tsmend_shadow_error:ratio1d[7d] offset 1d)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model has lost ground against holding the last value

      - alert: TsmendReloadFailed
        expr: tsmend_last_reload_successful == 0
        labels: {severity: warning}
        annotations:
          summary: A new model was refused, and the old one still runs

      - alert: TsmendDeviceFailing
        expr: increase(tsmend_device_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The GPU failed, and work moved to the CPU
