# For a standalone server on this machine. `skybus api info` gives its port, if that is another.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  - job_name: skybus
    static_configs:
      - targets: ["127.0.0.1:46590"]
  - job_name: skybus-load-balancer # It runs only once there is a service.
    static_configs:
      - targets: ["127.0.0.1:46591"]
