# For docker-compose.yml. Each process serves /metrics on its own port.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  - job_name: skybus
    static_configs:
      - targets:
          - gateway:46591
          - optimizer:46591
          - provisioner:46591
          - job-controller:46591
          - serve-controller:46591
          - log-aggregator:46591
          - billing:46591
          - alerts:46591
  - job_name: skybus-load-balancer
    static_configs:
      - targets: [load-balancer:46591]
