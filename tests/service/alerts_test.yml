# For `promtool test rules`: five healthy minutes, and then everything goes wrong.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'cleanlane_backlog_seconds{worker="w"}', values: 0x5 4x30 }
      - { series: 'up{job="cleanlane",instance="a"}', values: 1x5 0x30 }
      - { series: 'cleanlane_ready{instance="b"}', values: 1x5 0x30 }
      - { series: cleanlane_plan_feasible, values: 1x5 0x30 }
      - { series: cleanlane_settings_valid, values: 1x5 0x30 }
      - { series: 'cleanlane_failure_ratio{stream="s"}', values: 0.2x5 0.5x30 }
      - { series: 'cleanlane_tuned_failure_ratio{stream="s",lane="thorough"}', values: 0.2x36 }
      - { series: 'cleanlane_dead_letters_total{stream="s"}', values: 0x5 1+1x30 }
      - { series: 'cleanlane_response_time_seconds_count{stream="s"}', values: 0+100x36 }
      - { series: 'cleanlane_response_time_seconds_sum{stream="s"}', values: 0+2x5 30+20x30 }
      - { series: 'cleanlane_predicted_response_time_seconds{stream="s"}', values: 0.02x36 }
      - { series: 'cleanlane_sensors{stream="s",state="bad",fault="frozen"}', values: 0x5 1x35 }
      - { series: 'cleanlane_sensors{stream="s",state="silent",fault="none"}', values: 0x5 8x35 }
      - { series: 'cleanlane_sensors{stream="s",state="suspect",fault="drift"}', values: 0x5 1x35 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 5m, exp_samples: [] }
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: [{ value: 10 }] }
      - { expr: 'count(ALERTS{alertstate="firing",alertname="CleanlaneSensorSuspect"})', eval_time: 38m, exp_samples: [{ value: 1 }] }

  # One serve loses input while it runs, one before its first scrape, and one never. An alert lasts for an hour.
  - interval: 1m
    input_series:
      - { series: 'cleanlane_lost_messages_total{instance="a"}', values: 0x5 7x70 }
      - { series: 'cleanlane_lost_messages_total{instance="b"}', values: _x5 300x70 }
      - { series: 'cleanlane_lost_messages_total{instance="c"}', values: 0x75 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 4m, exp_samples: [] }
      - { expr: 'count(ALERTS{alertstate="firing",alertname="CleanlaneInputLost"})', eval_time: 7m, exp_samples: [{ value: 2 }] }
      - { expr: count(ALERTS), eval_time: 70m, exp_samples: [] }
