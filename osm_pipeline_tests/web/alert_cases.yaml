# For `promtool test rules`. Each alert is silent at one time, and fires at another.
rule_files: [../../examples/prometheus/alert_rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="osm-pipeline", instance="a"}', values: 0x300}
      - {series: 'up{job="other", instance="b"}', values: 0x300}
    alert_rule_test:
      - {alertname: OsmPipelineDown, eval_time: 4m}
      - alertname: OsmPipelineDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: osm-pipeline}
            exp_annotations: {summary: "a does not answer."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_healthy{instance="a"}', values: 1 0 0 1x6 0x20}
    alert_rule_test:
      - {alertname: OsmPipelineUnhealthy, eval_time: 9m}
      - alertname: OsmPipelineUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a fails its probe. /healthz says why."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_poll_timestamp_seconds{instance="a"}', values: 0x300}
      - {series: 'osm_pipeline_applied_timestamp_seconds{instance="a"}', values: 0+60x120 7200x180}
    alert_rule_test:
      - {alertname: OsmPipelineNotFollowing, eval_time: 3h}
      - alertname: OsmPipelineNotFollowing
        eval_time: 4h1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "Nothing has polled the feed of a for two hours."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_lag_sequences{instance="a"}', values: 3x300}
      - {series: 'osm_pipeline_lag_seconds{instance="a"}', values: 180x60 3600x240}
    alert_rule_test:
      - {alertname: OsmPipelineLagging, eval_time: 1h}
      - alertname: OsmPipelineLagging
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is 3 sequences behind its feed."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_feed_up{instance="a"}', values: 0x30 1 0x270}
    alert_rule_test:
      - {alertname: OsmPipelineFeedDown, eval_time: 70m}
      - alertname: OsmPipelineFeedDown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The feed of a cannot be reached, or does not fit the store."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_source_timestamp_seconds{instance="a"}', values: -255600x300}
    alert_rule_test:
      - {alertname: OsmPipelineDataOld, eval_time: 1h}
      - alertname: OsmPipelineDataOld
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The data of a is more than three days old."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_unpublished_change_sets{instance="a"}', values: 1x300}
      - {series: 'osm_pipeline_published_sequence{instance="a"}', values: 0+1x120 120x180}
    alert_rule_test:
      - {alertname: OsmPipelineNotPublished, eval_time: 2h}
      - alertname: OsmPipelineNotPublished
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The readers of a lack 1 change sets."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_product_failed{instance="a", product="roads"}', values: 1x300}
      - {series: 'osm_pipeline_product_failed{instance="a", product="sea"}', values: 0x300}
    alert_rule_test:
      - {alertname: OsmPipelineProductFailed, eval_time: 5m}
      - alertname: OsmPipelineProductFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, product: roads}
            exp_annotations: {summary: "The product roads of a fails."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_product_failed{instance="a", product="roads"}', values: 1x300}
      - {series: 'osm_pipeline_product_failed{instance="a", product="sea"}', values: 0x300}
      - {series: 'osm_pipeline_product_lag_change_sets{instance="a", product="roads"}', values: 2x300}
      - {series: 'osm_pipeline_product_lag_change_sets{instance="a", product="sea"}', values: 2x300}
    alert_rule_test:
      - {alertname: OsmPipelineProductLagging, eval_time: 30m}
      - alertname: OsmPipelineProductLagging
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, product: sea}
            exp_annotations: {summary: "The product sea of a is behind."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_fault{instance="a", kind="rollback"}', values: 1x300}
      - {series: 'osm_pipeline_fault{instance="a", kind="damage"}', values: 0x300}
    alert_rule_test:
      - {alertname: OsmPipelineFault, eval_time: 5m}
      - alertname: OsmPipelineFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: rollback}
            exp_annotations: {summary: "a has a fault of the kind rollback. Run osm-pipeline status."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_holds{instance="a"}', values: 0x30 1x270}
    alert_rule_test:
      - {alertname: OsmPipelineOnHold, eval_time: 20m}
      - alertname: OsmPipelineOnHold
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Updates of a are on hold."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_open_cases{instance="a"}', values: 2x300}
    alert_rule_test:
      - {alertname: OsmPipelineCasesOpen, eval_time: 30m}
      - alertname: OsmPipelineCasesOpen
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: "a has 2 open cases in quarantine."}
  - interval: 1m
    input_series:
      - {series: 'osm_pipeline_loaded{instance="a"}', values: 0x300}
    alert_rule_test:
      - {alertname: OsmPipelineNoStore, eval_time: 1h}
      - alertname: OsmPipelineNoStore
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has no store. Its volume may be missing."}
