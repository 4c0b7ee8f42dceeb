global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  # List every `serve`. Workers have no metrics of their own: they report to the `serve` that queued the job.
  - job_name: cleanlane
    static_configs:
      - targets: ["serve:8000"]
