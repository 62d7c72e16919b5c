# For docker-compose.yml. Each process serves /metrics on its own port.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  - job_name: skybus
    static_configs:
      - targets:
          - gateway:46590
          - optimizer:46590
          - provisioner:46590
          - job-controller:46590
          - serve-controller:46590
          - log-aggregator:46590
          - billing:46590
          - alerts:46590
  - job_name: skybus-load-balancer
    static_configs:
      - targets: [load-balancer:46590]
