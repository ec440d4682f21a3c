global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: qlinear
    static_configs:
      - {targets: ["server:9400"], labels: {pod: server}}
