# For Prometheus's rule_files. The first rule expects the scrape job to be named osm-pipeline.
groups:
  - name: osm-pipeline
    rules:
      - alert: OsmPipelineDown
        expr: up{job="osm-pipeline"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: OsmPipelineUnhealthy
        expr: osm_pipeline_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails its probe. /healthz says why."

      # Raise it if a first load takes longer.
      - alert: OsmPipelineNoStore
        expr: osm_pipeline_loaded == 0
        for: 2h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no store. Its volume may be missing."

      # A quiet feed is polled at least once an hour. A long catch-up applies diffs instead.
      - alert: OsmPipelineNotFollowing
        expr: >-
          time() - osm_pipeline_poll_timestamp_seconds > 2 * 3600
          and time() - osm_pipeline_applied_timestamp_seconds > 2 * 3600
        labels: {severity: critical}
        annotations:
          summary: "Nothing has polled the feed of {{ $labels.instance }} for two hours."

      # A feed without timestamps has no lag in seconds, so any lag counts there.
      - alert: OsmPipelineLagging
        expr: osm_pipeline_lag_sequences > 0 unless osm_pipeline_lag_seconds <= 600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} sequences behind its feed."

      - alert: OsmPipelineFeedDown
        expr: osm_pipeline_feed_up == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The feed of {{ $labels.instance }} cannot be reached, or does not fit the store."

      # Three days suit a daily feed. Lower it for a quicker one.
      - alert: OsmPipelineDataOld
        expr: time() - osm_pipeline_source_timestamp_seconds > 3 * 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The data of {{ $labels.instance }} is more than three days old."

      - alert: OsmPipelineNotPublished
        expr: osm_pipeline_unpublished_change_sets > 0 and changes(osm_pipeline_published_sequence[10m]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The readers of {{ $labels.instance }} lack {{ $value }} change sets."

      - alert: OsmPipelineProductFailed
        expr: osm_pipeline_product_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The product {{ $labels.product }} of {{ $labels.instance }} fails."

      - alert: OsmPipelineProductLagging
        expr: osm_pipeline_product_lag_change_sets > 0 unless osm_pipeline_product_failed == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The product {{ $labels.product }} of {{ $labels.instance }} is behind."

      - alert: OsmPipelineFault
        expr: osm_pipeline_fault == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a fault of the kind {{ $labels.kind }}. Run osm-pipeline status."

      - alert: OsmPipelineOnHold
        expr: osm_pipeline_holds > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Updates of {{ $labels.instance }} are on hold."

      - alert: OsmPipelineCasesOpen
        expr: osm_pipeline_open_cases > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} open cases in quarantine."
