apiVersion: 1
providers:
  - { name: cleanlane, type: file, options: { path: /etc/grafana/dashboards } }
