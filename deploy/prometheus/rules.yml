# A gauge that is read from a database is the same on each replica, so it is taken with max.
groups:
  - name: skybus-control-plane
    rules:
      - alert: SkybusProcessDown
        expr: up{job="skybus"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Jobs run on, and its work waits."
      - alert: SkybusWorkStuck
        expr: min by (service) (skybus_service_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The work of {{ $labels.service }} is not moving. Its /readyz says why."
      - alert: SkybusConsumerBehind
        expr: max by (service, stream) (skybus_consumer_lag_messages) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is over 1,000 messages behind in {{ $labels.stream }}."
      - alert: SkybusOutboxStuck
        expr: max by (service) (skybus_outbox_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} cannot publish. Check NATS and its disk."
      - alert: SkybusDeadLetters
        expr: max by (service) (skybus_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has set messages aside. See `skybus dead-letters`."
      - alert: SkybusEventLoopSlow
        expr: >
          histogram_quantile(0.9,
            sum by (instance, le) (rate(skybus_event_loop_lag_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is too busy to answer promptly."
      - alert: SkybusApiErrors
        expr: >
          sum(rate(skybus_http_request_seconds_count{status=~"5..", operation!="other"}[5m]))
          / sum(rate(skybus_http_request_seconds_count{operation!="other"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API calls fail. See `skybus api logs --server-logs`.
      - alert: SkybusAlertsUndelivered
        expr: max(skybus_alerts_pending) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Skybus's own alerts are not reaching a destination. See `skybus alerts`.

  - name: skybus-fleet
    rules:
      - alert: SkybusClustersUnreachable
        expr: max by (cloud) (skybus_clusters{status="UNREACHABLE"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clusters on {{ $labels.cloud }} are out of contact. See `skybus status`."
      - alert: SkybusLeakedMachines
        expr: max by (cloud) (skybus_strays) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "Machines on {{ $labels.cloud }} that no record knows are still there, and may bill."
      - alert: SkybusFailoversFrequent
        expr: sum by (cloud, cause) (increase(skybus_failovers_total[30m])) > 50
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cloud }} keeps refusing launches: {{ $labels.cause }}."
      - alert: SkybusPreemptionsFrequent
        expr: sum by (cloud) (increase(skybus_preemptions_total[1h])) > 20
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cloud }} has preempted over 20 times in an hour."
      - alert: SkybusGpusIdle
        expr: sum by (workspace, cloud) (skybus_fleet_gpus_idle) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workspace {{ $labels.workspace }} holds idle GPUs on {{ $labels.cloud }}."
      - alert: SkybusGpuHot
        expr: max by (workspace, cloud, gpu) (skybus_fleet_gpu_temperature_celsius) > 87
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A GPU ({{ $labels.gpu }}) on {{ $labels.cloud }} is over 87 °C, and may slow down."

  - name: skybus-work
    rules:
      - alert: SkybusJobsWaiting
        expr: max by (kind) (skybus_job_longest_wait_seconds) > 6 * 3600
        for: 30m # A pipeline's late step counts from the job's submission, while it is launched.
        labels: {severity: info}
        annotations:
          summary: "A {{ $labels.kind }} job has waited six hours to start."
      - alert: SkybusJobsFailing
        expr: >
          sum by (kind) (increase(skybus_jobs_ended_total{status=~"FAILED.*"}[30m])) > 5
          and sum by (kind) (increase(skybus_jobs_ended_total{status=~"FAILED.*"}[30m]))
            / sum by (kind) (increase(skybus_jobs_ended_total[30m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.kind }} jobs of the last half hour have failed."
      - alert: SkybusLoadBalancerDown
        expr: up{job="skybus-load-balancer"} == 0 and on () sum(skybus_serve_services) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The load balancer at {{ $labels.instance }} is down, and services need it."
      - alert: SkybusServiceShortOfReplicas
        expr: >
          max by (workspace, service) (skybus_serve_replicas{status="READY"})
          < max by (workspace, service) (skybus_serve_target_replicas)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Service {{ $labels.service }} lacks ready replicas. See `skybus serve status`."
      - alert: SkybusServiceErrors
        expr: >
          sum by (workspace, service) (rate(skybus_serve_requests_total{code=~"5.."}[5m]))
          / sum by (workspace, service) (rate(skybus_serve_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests to service {{ $labels.service }} fail."

  - name: skybus-cost
    rules:
      - alert: SkybusBudgetNearlySpent
        expr: max by (budget) (skybus_budget_used_ratio{limit="dollars"}) > 0.9
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of budget {{ $labels.budget }} is spent."
      - alert: SkybusSpendJumped
        expr: >
          sum by (workspace) (max by (cloud, workspace, pricing) (skybus_spend_dollars_per_hour))
          > 50 + 2 * max_over_time(
            sum by (workspace) (max by (cloud, workspace, pricing) (skybus_spend_dollars_per_hour))
            [1d:5m] offset 1h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workspace {{ $labels.workspace }} spends over twice its last day's peak."
