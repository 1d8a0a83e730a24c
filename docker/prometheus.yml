global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard select on this name.
  - job_name: npuserve
    static_configs:
      - targets: ["npuserve:8000"]
