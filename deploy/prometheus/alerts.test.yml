# promtool test rules alerts.test.yml
# Each test has one daemon that must fire, "bad", and near misses that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{job="tsmend", instance="bad"}', values: 1 0x10}
      - {series: 'up{job="tsmend", instance="restarted"}', values: 1x4 0 1x5}
    alert_rule_test:
      - {alertname: TsmendDown, eval_time: 2m}
      - alertname: TsmendDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tsmend, instance: bad, severity: critical}
            exp_annotations: {summary: tsmend does not answer}

  - name: never scraped
    interval: 1m
    alert_rule_test:
      - alertname: TsmendDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tsmend, severity: critical}
            exp_annotations: {summary: tsmend does not answer}

  - name: not ready
    interval: 1m
    input_series:
      - {series: 'tsmend_ready{instance="bad"}', values: 0x20}
      - {series: 'tsmend_ready{instance="restored"}', values: 0x8 1x12}
    alert_rule_test:
      - {alertname: TsmendNotReady, eval_time: 8m}
      - alertname: TsmendNotReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: tsmend is still restoring or waiting for the broker}

  - name: stalled
    interval: 1m
    input_series:
      - {series: 'tsmend_last_commit_timestamp_seconds{instance="bad"}', values: 0x20}
      - {series: 'tsmend_lag_messages{instance="bad", partition="0"}', values: 0x20}
      - {series: 'tsmend_lag_messages{instance="bad", partition="1"}', values: 5+5x20}
      - {series: 'tsmend_ready{instance="bad"}', values: 1x20}
      - {series: 'tsmend_last_commit_timestamp_seconds{instance="idle"}', values: 0x20}
      - {series: 'tsmend_lag_messages{instance="idle", partition="0"}', values: 0x20}
      - {series: 'tsmend_ready{instance="idle"}', values: 1x20}
      - {series: 'tsmend_last_commit_timestamp_seconds{instance="busy"}', values: 0+60x20}
      - {series: 'tsmend_lag_messages{instance="busy", partition="0"}', values: 9000x20}
      - {series: 'tsmend_ready{instance="busy"}', values: 1x20}
      - {series: 'tsmend_last_commit_timestamp_seconds{instance="restoring"}', values: 0x20}
      - {series: 'tsmend_lag_messages{instance="restoring", partition="0"}', values: 9000x20}
      - {series: 'tsmend_ready{instance="restoring"}', values: 0x20}
    alert_rule_test:
      - {alertname: TsmendStalled, eval_time: 4m}
      - alertname: TsmendStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "Messages wait, and nothing is committed"}

  - name: expired, also before the first scrape
    interval: 1m
    input_series:
      - {series: 'tsmend_expired_messages_total{instance="bad"}', values: 0x70 40x100}
      - {series: 'tsmend_expired_messages_total{instance="at start"}', values: 40x170}
      - {series: 'process_start_time_seconds{instance="at start"}', values: 0x170}
    alert_rule_test:
      - alertname: TsmendMessagesExpired
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: at start, severity: critical}
            exp_annotations: {summary: Retention removed messages before they were repaired}
      - alertname: TsmendMessagesExpired
        eval_time: 75m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: Retention removed messages before they were repaired}
      - {alertname: TsmendMessagesExpired, eval_time: 140m}

  - name: rejects
    interval: 1m
    input_series:
      - {series: 'tsmend_messages_total{instance="bad", outcome="passed"}', values: 0+1000x30}
      - {series: 'tsmend_messages_total{instance="bad", outcome="rejected"}', values: 0+20x30}
      - {series: 'tsmend_messages_total{instance="few", outcome="passed"}', values: 0+1000x30}
      - {series: 'tsmend_messages_total{instance="few", outcome="rejected"}', values: 0+5x30}
      - {series: 'tsmend_messages_total{instance="idle", outcome="rejected"}', values: 7x30}
    alert_rule_test:
      - alertname: TsmendRejecting
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Over 1% of messages are rejected}

  - name: unrepaired points
    interval: 1m
    input_series:
      - {series: 'tsmend_repairs_total{instance="bad", reason="flagged", method="generator"}', values: 0+100x70}
      - {series: 'tsmend_repairs_total{instance="bad", reason="missing", method="none"}', values: 0+10x70}
      - {series: 'tsmend_repairs_total{instance="few", reason="flagged", method="generator"}', values: 0+100x70}
      - {series: 'tsmend_repairs_total{instance="few", reason="missing", method="none"}', values: 0+2x70}
    alert_rule_test:
      - alertname: TsmendUnrepaired
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Over 5% of faulty points go out as null}

  - name: worse than holding
    interval: 5m
    input_series:
      - {series: 'tsmend_shadow_error_total{instance="bad", method="model"}', values: 0+12x48}
      - {series: 'tsmend_shadow_error_total{instance="bad", method="hold"}', values: 0+10x48}
      - {series: 'tsmend_shadow_points_total{instance="bad"}', values: 0+100x48}
      - {series: 'tsmend_shadow_error_total{instance="good", method="model"}', values: 0+8x48}
      - {series: 'tsmend_shadow_error_total{instance="good", method="hold"}', values: 0+10x48}
      - {series: 'tsmend_shadow_points_total{instance="good"}', values: 0+100x48}
      - {series: 'tsmend_shadow_error_total{instance="too few", method="model"}', values: 0+12x48}
      - {series: 'tsmend_shadow_error_total{instance="too few", method="hold"}', values: 0+10x48}
      - {series: 'tsmend_shadow_points_total{instance="too few"}', values: 0+1x48}
    alert_rule_test:
      - alertname: TsmendAccuracyDrift
        eval_time: 3h
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: The model has lost ground against holding the last value}

  - name: better than holding, but worse than it was
    interval: 1h
    input_series:
      - {series: 'tsmend_shadow_error_total{instance="bad", method="model"}', values: 0+5x30 159+9x30}
      - {series: 'tsmend_shadow_error_total{instance="bad", method="hold"}', values: 0+10x61}
      - {series: 'tsmend_shadow_points_total{instance="bad"}', values: 0+100x61}
    alert_rule_test:
      - {alertname: TsmendAccuracyDrift, eval_time: 30h}
      - alertname: TsmendAccuracyDrift
        eval_time: 50h
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: The model has lost ground against holding the last value}

  - name: failed reload
    interval: 1m
    input_series:
      - {series: 'tsmend_last_reload_successful{instance="bad"}', values: 1 0x10}
      - {series: 'tsmend_last_reload_successful{instance="mended"}', values: 1 0 1x9}
    alert_rule_test:
      - alertname: TsmendReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "A new model was refused, and the old one still runs"}

  - name: failing device
    interval: 1m
    input_series:
      - {series: 'tsmend_device_failures_total{instance="bad"}', values: 0 0 1x8}
      - {series: 'tsmend_device_failures_total{instance="good"}', values: 0x10}
    alert_rule_test:
      - alertname: TsmendDeviceFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The GPU failed, and work moved to the CPU"}

  - name: an unhealthy series, whose partition moves
    interval: 15s
    input_series:
      - {series: 'tsmend_unhealthy_since_timestamp_seconds{job="tsmend", instance="killed", sensor="m2", channel="t", cause="flat"}', values: 5x6 stale}
      - {series: 'tsmend_unhealthy_since_timestamp_seconds{job="tsmend", instance="heir", sensor="m2", channel="t", cause="flat"}', values: _x9 5x7 stale}
    alert_rule_test:
      - &flat
        alertname: TsmendSeriesUnhealthy
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tsmend, sensor: m2, channel: t, cause: flat, severity: warning}
            exp_annotations: {summary: "Channel t of sensor m2 is unhealthy: flat"}
      - {<<: *flat, eval_time: 3m}
      - {alertname: TsmendSeriesUnhealthy, eval_time: 6m}

  - name: many unhealthy series
    interval: 1m
    input_series:
      - {series: 'tsmend_unhealthy_series{instance="bad", cause="silent"}', values: 90x10}
      - {series: 'tsmend_unhealthy_series{instance="bad", cause="flat"}', values: 11x10}
      - {series: 'tsmend_unhealthy_series{instance="all named", cause="silent"}', values: 100x10}
    alert_rule_test:
      - alertname: TsmendManySeriesUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "101 series are unhealthy, and only 100 have an alert of their own"}

  - name: stale status
    interval: 1m
    input_series:
      - {series: 'tsmend_series_topic_failures_total{instance="bad"}', values: 0+1x20}
      - {series: 'tsmend_series_topic_failures_total{instance="once"}', values: 0x5 3x15}
    alert_rule_test:
      - alertname: TsmendStatusStale
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The series topic cannot be written, so tsmend status is out of date"}
