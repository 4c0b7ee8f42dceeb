groups:
  - name: cleanlane
    rules:
      - alert: CleanlaneDown
        expr: min by (instance) (up{job="cleanlane"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The serve at {{ $labels.instance }} does not answer."
          description: Start it again. Nothing that it had taken in is lost.

      - alert: CleanlaneNotReady
        expr: min by (instance) (cleanlane_ready) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The serve at {{ $labels.instance }} cannot clean."
          description: Its /readyz gives the cause and the remedy.

      - alert: CleanlaneBacklog
        expr: max(cleanlane_backlog_seconds) > 2 or sum(cleanlane_input_lag_batches) > 1000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Batches arrive faster than they are cleaned.
          description: Add workers, or set discard = true under [routing].

      - alert: CleanlaneNoFeasiblePlan
        expr: min(cleanlane_plan_feasible) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No routing is stable and keeps the limits, or no worker has joined.
          description: The dashboard and /v1/routing give the reason, and the load or limit that would do.

      - alert: CleanlaneQualityFalling
        expr: >-
          max by (stream) (avg_over_time(cleanlane_failure_ratio[10m]))
          > 1.5 * max by (stream) (cleanlane_tuned_failure_ratio{lane="thorough"}) + 0.02
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stream }} keeps half as much error again as its thorough lane did when it was tuned."
          description: If batches take faster lanes, add workers. If they do not, the data has changed, so tune again.

      - alert: CleanlaneDeadLetters
        expr: sum by (stream) (increase(cleanlane_dead_letters_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.stream }} could not be cleaned."
          description: The dashboard lists the latest, each with its reason.

      # A loss is mostly found at a start, before the first scrape. `increase` would not see that.
      - alert: CleanlaneInputLost
        expr: >-
          cleanlane_lost_messages_total > 0
          unless cleanlane_lost_messages_total == cleanlane_lost_messages_total offset 1h
        labels: { severity: critical }
        annotations:
          summary: "Messages of {{ $labels.stream }} were deleted before they were cleaned."
          description: The log names their offsets. Send them again if you can, and raise the input topic's retention.

      - alert: CleanlaneModelDrift
        expr: >-
          sum by (stream) (rate(cleanlane_response_time_seconds_sum[10m]))
          / sum by (stream) (rate(cleanlane_response_time_seconds_count[10m]))
          > 2 * max by (stream) (avg_over_time(cleanlane_predicted_response_time_seconds[10m])) + 0.01
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "Batches of {{ $labels.stream }} take over twice as long as the queueing model predicts."
          description: cleanlane validate DIR --url URL says which assumption fails.

      - alert: CleanlaneSettingsRefused
        expr: min(cleanlane_settings_valid) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: cleanlane.toml is invalid. The old settings stay in force, but a restart would fail.
          description: The log and the dashboard name the mistake.

      - alert: CleanlaneRenameInDoubt
        expr: max by (stream) (cleanlane_schema_questions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A column of {{ $labels.stream }} may have been renamed, and passes through uncleaned."
          description: cleanlane schema history shows it, and cleanlane schema confirm or reject settles it.

      - alert: CleanlaneSensorBroken
        expr: max by (stream) (sum by (instance, stream) (cleanlane_sensors{state=~"bad|missing"})) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} of the sensors' columns in {{ $labels.stream }} are bad, or have stopped giving values."
          description: The dashboard and /v1/sensors say which, why and since when.

      - alert: CleanlaneSensorSilent
        expr: max by (stream) (cleanlane_sensors{state="silent"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Sensors of {{ $labels.stream }} have stopped reporting."
          description: The dashboard and /v1/sensors?state=silent say which, and since when.

      - alert: CleanlaneSensorSuspect
        expr: max by (stream) (sum by (instance, stream) (cleanlane_sensors{state="suspect"})) > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} of the sensors' columns in {{ $labels.stream }} are doubted."
          description: Their values leave as they came, flagged as suspect. The dashboard shows the evidence.
