# For a Prometheus on the daemon's host. The alerts expect the job's name to be tsmend.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tsmend
    static_configs:
      - targets: ["127.0.0.1:9464"]
