global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: hexfleet
    static_configs:
      - targets: ["coordinator:7420"]
