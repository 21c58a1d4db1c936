# The source of the alerting rules. deploy/grafana/generate.py generates Grafana's rules from this file.
#
# The first seven rules do not end when a series disappears, because an outage or a rebalance does that too. The value of
# each series is the time at which its partition of the alerts topic was last up to date. A notification ends once that
# partition has been up to date for 30 s without it, or after an outage of one day. clamp_max keeps a worker whose clock
# is ahead from hiding later notifications.
#
# Labels are an alert's identity, so a changed one pages again. topk selects the latest summary for the annotation, and
# `summary: ""` then removes that label.
#
# Templates use .Labels, because Grafana's provisioning may expand $labels as an environment variable.
groups:
  - name: offnominal
    rules:
      - alert: EngineFault
        expr: >-
          max by (deployment, asset, id, kind, severity, escalation, summary) (topk by (deployment, asset, id, kind, severity, escalation) (1,
            last_over_time(offnominal_notification_timestamp_seconds{kind!~"flaw|coverage|silent|data", severity!="info"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          ))
        labels:
          summary: ""
        annotations:
          summary: "{{ .Labels.summary }}"
          description: "Check the signals in the summary, then run: offnominal ack {{ .Labels.id }}"
          runbook: docs/operations.md#enginefault

      - alert: ReportableFlaw
        expr: >-
          max by (deployment, asset, id, severity, summary) (topk by (deployment, asset, id, severity) (1,
            last_over_time(offnominal_notification_timestamp_seconds{kind="flaw"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          ))
        labels:
          summary: ""
        annotations:
          summary: "{{ .Labels.summary }}"
          description: "Review and report the indication, then run: offnominal ack {{ .Labels.id }}"
          runbook: docs/operations.md#reportableflaw

      - alert: PoorCoverage
        expr: >-
          max by (deployment, asset, id, severity, summary) (topk by (deployment, asset, id, severity) (1,
            last_over_time(offnominal_notification_timestamp_seconds{kind="coverage"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          ))
        labels:
          summary: ""
        annotations:
          summary: "{{ .Labels.summary }}"
          description: "Check the coupling and the gate, repeat the scan, then run: offnominal ack {{ .Labels.id }}"
          runbook: docs/operations.md#poorcoverage

      - alert: SilentAsset
        expr: >-
          max by (deployment, asset, id, severity, summary) (topk by (deployment, asset, id, severity) (1,
            last_over_time(offnominal_notification_timestamp_seconds{kind="silent"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          ))
        labels:
          summary: ""
        annotations:
          summary: "{{ .Labels.summary }}"
          description: "If the asset is operating, check its data link. Otherwise run: offnominal ack {{ .Labels.id }}"
          runbook: docs/operations.md#silentasset

      - alert: UnmonitoredAsset
        expr: >-
          max by (deployment, asset, id, severity, summary) (topk by (deployment, asset, id, severity) (1,
            last_over_time(offnominal_notification_timestamp_seconds{kind="data", severity!="info"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          ))
        labels:
          summary: ""
        annotations:
          summary: "{{ .Labels.summary }}"
          description: "Faults are not detected. Repair the feed, retrain the model, or run: offnominal ack {{ .Labels.id }}"
          runbook: docs/operations.md#unmonitoredasset

      - alert: NewFaultType
        expr: >-
          max by (deployment, asset, fault_type) (
            last_over_time(offnominal_notification_timestamp_seconds{new_type="true"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ .Labels.asset }} has a fault that matches no type in the catalogue"
          description: "When its cause is known, run: offnominal name-type {{ .Labels.fault_type }} NAME"
          runbook: docs/operations.md#newfaulttype

      - alert: AlertsUnlisted
        expr: >-
          max by (deployment, severity) (
            last_over_time(offnominal_unlisted_timestamp_seconds{severity!="info"}[1d])
            + 30 >= on (deployment, partition) group_left
            clamp_max(max by (deployment, partition) (last_over_time(offnominal_alerts_timestamp_seconds[1d])), time())
          )
        annotations:
          summary: "Open {{ .Labels.severity }} alerts exceed the series limit. List them with: offnominal alerts"
          runbook: docs/operations.md#alertsunlisted

      - alert: GrowingLag
        expr: >-
          sum by (deployment, topic) (offnominal_lag_records) > 1000
          and sum by (deployment, topic) (offnominal_lag_records)
          >= sum by (deployment, topic) (offnominal_lag_records offset 5m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Consumer lag on {{ .Labels.topic }} is growing, so alerts are delayed. Add a worker"
          runbook: docs/operations.md#growinglag

      - alert: SchemaRegistryDown
        expr: sum by (deployment) (increase(offnominal_schema_registry_errors_total[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Frames are waiting for the schema registry, so faults are not detected. See the daemon's log"
          runbook: docs/operations.md#schemaregistrydown

      - alert: DeadLetters
        expr: sum by (deployment, topic, reason) (increase(offnominal_dead_letters_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ .Labels.topic }} are rejected as {{ .Labels.reason }}. Fix their producer"
          runbook: docs/operations.md#deadletters

      - alert: Discontinuity
        # Most discontinuities are counted at startup, before the first scrape, so increase() would miss them.
        expr: >-
          sum by (deployment, topic, cause) (
            (offnominal_discontinuities_total{cause!~"model_changed|repartitioned"} > 0)
            unless (offnominal_discontinuities_total == offnominal_discontinuities_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "Input or state of {{ .Labels.topic }} was lost ({{ .Labels.cause }}). See the daemon's log"
          runbook: docs/operations.md#discontinuity

      - alert: ModelDrift
        expr: max by (deployment, engine_type) (offnominal_model_drift) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Most {{ .Labels.engine_type }} engines deviate from their baselines. Check the feed, then retrain"
          runbook: docs/operations.md#modeldrift

      - alert: ModelUnloadable
        expr: max by (deployment, engine_type) (offnominal_model_unloadable) == 1
        labels:
          severity: warning
        annotations:
          summary: "The model promoted for {{ .Labels.engine_type }} engines cannot be loaded. Roll it back"
          runbook: docs/operations.md#modelunloadable

      - alert: ClassifierDisabled
        expr: max by (deployment, engine_type) (offnominal_classifier_disabled) == 1
        labels:
          severity: warning
        annotations:
          summary: "The active model for {{ .Labels.engine_type }} engines lacks a signal of the classifier. Retrain it"
          runbook: docs/operations.md#classifierdisabled

      - alert: PartitionHalted
        expr: max by (deployment, topic) (max_over_time(offnominal_halted_partitions[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A partition of {{ .Labels.topic }} is not processed, because its checkpoint is damaged"
          runbook: docs/operations.md#partitionhalted

      - alert: MonitorDown
        # Each deployment that was scraped in the last day, or one alert without that label if there is none.
        expr: >-
          (
            group by (deployment) (last_over_time(offnominal_ready{deployment!=""}[1d]))
            unless on (deployment) offnominal_ready == 1
          ) or absent_over_time(offnominal_ready{deployment!=""}[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No offnominal worker is ready, so faults are not detected. Check the daemon and Kafka"
          runbook: docs/operations.md#monitordown
