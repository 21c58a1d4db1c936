# A timestamp gauge is written as START+15xN: its value at a scrape is the time of that scrape.
rule_files: [rules.yml]
evaluation_interval: 15s
tests:
  - name: a page keeps its identity when the summary, the fault type and the worker change
    interval: 15s
    input_series:
      - series: offnominal_alerts_timestamp_seconds{instance="a", deployment="d", partition="0"}
        values: 0+15x8 stale
      - series: offnominal_notification_timestamp_seconds{instance="a", deployment="d", partition="0", asset="e1", id="1", kind="component", severity="critical", escalation="0", summary="Old"}
        values: 0+15x8 stale
      - series: offnominal_alerts_timestamp_seconds{instance="b", deployment="d", partition="0"}
        values: _x9 135+15x30
      - series: offnominal_notification_timestamp_seconds{instance="b", deployment="d", partition="0", asset="e1", id="1", kind="component", severity="critical", escalation="0", fault_type="t", summary="New"}
        values: _x9 135+15x11 stale
    alert_rule_test:
      - alertname: EngineFault
        eval_time: 2m15s
        exp_alerts:
          - exp_labels: {deployment: d, asset: e1, id: "1", kind: component, severity: critical, escalation: "0"}
            exp_annotations:
              summary: New
              description: "Check the signals in the summary, then run: offnominal ack 1"
              runbook: docs/operations.md#enginefault
      - {alertname: EngineFault, eval_time: 5m45s}
    promql_expr_test:
      - expr: count_values without (asset, deployment, escalation, id, kind, severity) ("active_since", ALERTS_FOR_STATE{alertname="EngineFault"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="EngineFault", active_since="0"}', value: 1}]

  - name: an outage ends no page and fires MonitorDown, in its own deployment only
    interval: 1m
    input_series:
      # Deployment "down" is absent from minute 6 to minute 45. Alert 2 is resolved when it returns.
      - {series: 'offnominal_ready{deployment="down"}', values: 1x5 stale _x38 1x10}
      - {series: 'offnominal_alerts_timestamp_seconds{deployment="down", partition="0"}', values: 0+60x5 stale _x38 2700+60x10}
      - series: offnominal_notification_timestamp_seconds{deployment="down", partition="0", id="1", kind="component", severity="critical"}
        values: 0+60x5 stale _x38 2700+60x10
      - series: offnominal_notification_timestamp_seconds{deployment="down", partition="0", id="2", kind="component", severity="critical"}
        values: 0+60x5 stale
      # In deployment "up", partition 1 has no owner after minute 5. Alert 4 is resolved then.
      - {series: 'offnominal_ready{deployment="up"}', values: 1x55}
      - {series: 'offnominal_alerts_timestamp_seconds{deployment="up", partition="0"}', values: 0+60x55}
      - {series: 'offnominal_alerts_timestamp_seconds{deployment="up", partition="1"}', values: 0+60x5 stale}
      - {series: 'offnominal_unlisted_timestamp_seconds{deployment="up", partition="1", severity="critical"}', values: 0+60x5 stale}
      - series: offnominal_notification_timestamp_seconds{deployment="up", partition="1", id="3", kind="component", severity="critical"}
        values: 0+60x5 stale
      - series: offnominal_notification_timestamp_seconds{deployment="up", partition="0", id="4", kind="component", severity="critical"}
        values: 0+60x5 stale
      # A worker from before the label existed.
      - {series: offnominal_ready, values: 1x2 stale}
    promql_expr_test:
      - expr: count by (alertname, deployment, id) (ALERTS{alertstate="firing"})
        eval_time: 44m
        exp_samples:
          - {labels: '{alertname="MonitorDown", deployment="down"}', value: 1}
          - {labels: '{alertname="EngineFault", deployment="down", id="1"}', value: 1}
          - {labels: '{alertname="EngineFault", deployment="down", id="2"}', value: 1}
          - {labels: '{alertname="EngineFault", deployment="up", id="3"}', value: 1}
          - {labels: '{alertname="AlertsUnlisted", deployment="up"}', value: 1}
      - expr: sum by (alertname, id) (ALERTS_FOR_STATE{deployment="down"} + 1)
        eval_time: 50m
        exp_samples: [{labels: '{alertname="EngineFault", id="1"}', value: 1}]

  - name: a stale worker reopens no page, and a worker whose clock is ahead hides none
    interval: 15s
    input_series:
      - {series: 'offnominal_alerts_timestamp_seconds{instance="owner", deployment="d", partition="0"}', values: 0+15x40}
      - {series: 'offnominal_alerts_timestamp_seconds{instance="stale", deployment="d", partition="0"}', values: 0x40}
      - series: offnominal_notification_timestamp_seconds{instance="stale", deployment="d", partition="0", id="1", kind="sensor", severity="critical"}
        values: 0x40
      - {series: 'offnominal_alerts_timestamp_seconds{instance="ahead", deployment="d", partition="0"}', values: 99999 stale}
      - series: offnominal_notification_timestamp_seconds{instance="owner", deployment="d", partition="0", id="2", kind="sensor", severity="critical"}
        values: _x20 300+15x20
    promql_expr_test:
      - expr: count by (id) (ALERTS{alertname="EngineFault"})
        eval_time: 8m
        exp_samples: [{labels: '{id="2"}', value: 1}]

  - name: each kind of alert has a rule, and each escalation its own page
    interval: 1m
    input_series:
      - {series: 'offnominal_alerts_timestamp_seconds{deployment="d"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e1", kind="component", severity="warning", new_type="true"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e2", kind="sensor", severity="critical", escalation="0"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e2", kind="sensor", severity="critical", escalation="1"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e3", kind="a later kind", severity="critical"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="tube", kind="flaw", severity="warning"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="tube", kind="coverage", severity="warning"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e4", kind="silent", severity="warning"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e5", kind="data", severity="warning"}', values: 0+60x5}
      - {series: 'offnominal_notification_timestamp_seconds{deployment="d", asset="e6", kind="data", severity="info"}', values: 0+60x5}
      - {series: 'offnominal_ready{deployment="d"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, asset, severity) (ALERTS)
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="EngineFault", asset="e1", severity="warning"}', value: 1}
          - {labels: '{alertname="NewFaultType", asset="e1", severity="warning"}', value: 1}
          - {labels: '{alertname="EngineFault", asset="e2", severity="critical"}', value: 2}
          - {labels: '{alertname="EngineFault", asset="e3", severity="critical"}', value: 1}
          - {labels: '{alertname="ReportableFlaw", asset="tube", severity="warning"}', value: 1}
          - {labels: '{alertname="PoorCoverage", asset="tube", severity="warning"}', value: 1}
          - {labels: '{alertname="SilentAsset", asset="e4", severity="warning"}', value: 1}
          - {labels: '{alertname="UnmonitoredAsset", asset="e5", severity="warning"}', value: 1}

  - name: MonitorDown fires if no worker was ever scraped
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="MonitorDown"}', value: 1}]

  - name: a registry outage pages, and a brief one does not
    interval: 1m
    input_series:
      - {series: 'offnominal_schema_registry_errors_total{deployment="long"}', values: 0+25x20}
      - {series: 'offnominal_schema_registry_errors_total{deployment="brief"}', values: 0 25x20}
    promql_expr_test:
      - expr: count by (deployment) (count_over_time(ALERTS{alertname="SchemaRegistryDown", alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples: [{labels: '{deployment="long"}', value: 1}]

  - name: health rules fire on failures, and not on similar benign series
    interval: 1m
    input_series:
      - {series: 'offnominal_lag_records{topic="growing"}', values: 0+500x60}
      - {series: 'offnominal_lag_records{topic="catching up"}', values: 900000-9000x60}
      - {series: 'offnominal_dead_letters_total{topic="now", reason="late"}', values: 0x30 1x30}
      - {series: 'offnominal_dead_letters_total{topic="long ago", reason="late"}', values: 0 9x60}
      - {series: 'offnominal_discontinuities_total{topic="at start", cause="retention"}', values: _x30 1x30}
      - {series: 'offnominal_discontinuities_total{topic="long ago", cause="retention"}', values: 1x60}
      - {series: 'offnominal_discontinuities_total{topic="promoted", cause="model_changed"}', values: 0x30 1x30}
      - {series: 'offnominal_discontinuities_total{topic="grown", cause="repartitioned"}', values: 0x30 1x30}
      - {series: 'offnominal_halted_partitions{topic="damaged"}', values: 1x60}
      - {series: 'offnominal_halted_partitions{topic="repaired"}', values: 1x20 0x40}
      - {series: 'offnominal_model_drift{engine_type="long"}', values: 1x60}
      - {series: 'offnominal_model_drift{engine_type="brief"}', values: 0x30 1x30}
      - {series: 'offnominal_model_unloadable{engine_type="long"}', values: 1x60}
      - {series: 'offnominal_classifier_disabled{engine_type="long"}', values: 1x60}
      - {series: 'offnominal_ready{deployment="d", instance="a"}', values: 1x20 stale}
      - {series: 'offnominal_ready{deployment="d", instance="b"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: MonitorDown, eval_time: 30m}
    promql_expr_test:
      - expr: count by (alertname, topic, engine_type) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="GrowingLag", topic="growing"}', value: 1}
          - {labels: '{alertname="DeadLetters", topic="now"}', value: 1}
          - {labels: '{alertname="Discontinuity", topic="at start"}', value: 1}
          - {labels: '{alertname="PartitionHalted", topic="damaged"}', value: 1}
          - {labels: '{alertname="ModelDrift", engine_type="long"}', value: 1}
          - {labels: '{alertname="ModelUnloadable", engine_type="long"}', value: 1}
          - {labels: '{alertname="ClassifierDisabled", engine_type="long"}', value: 1}
          - {labels: '{alertname="MonitorDown"}', value: 1}
