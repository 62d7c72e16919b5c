title: serving
about: Each service's traffic at the load balancer, and its replicas.
hours: 1
filters: {workspace: skybus_serve_target_replicas, service: skybus_serve_target_replicas}
rows:
  Now:
    - title: Requests
      kind: number
      about: Over the last five minutes.
      unit: reqps
      queries:
        requests: sum(rate(skybus_serve_requests_total{workspace=~"$workspace", service=~"$service"}[5m]))
    - title: Answered without a server error
      kind: number
      about: The share of answers below 500, in the time shown.
      unit: percentunit
      base: red
      colours: {0.95: orange, 0.999: green}
      queries:
        share: >
          sum(increase(skybus_serve_requests_total{workspace=~"$workspace", service=~"$service", code!~"5.."}[$__range]))
          / sum(increase(skybus_serve_requests_total{workspace=~"$workspace", service=~"$service"}[$__range]))
    - title: Ready replicas
      kind: number
      about: Those that pass their probe.
      queries:
        ready: >
          sum(max by (workspace, service) (
            skybus_serve_replicas{workspace=~"$workspace", service=~"$service", status="READY"}))
    - title: Cost an hour
      kind: number
      about: Of all their replicas.
      unit: currencyUSD
      queries:
        cost: >
          sum(max by (workspace, service) (
            skybus_serve_dollars_per_hour{workspace=~"$workspace", service=~"$service"}))
  Traffic:
    - title: Requests by status
      kind: stack
      about: 499 is a client that left before the answer.
      unit: reqps
      queries:
        '{{service}} {{code}}': >
          sum by (workspace, service, code) (
            rate(skybus_serve_requests_total{workspace=~"$workspace", service=~"$service"}[$__rate_interval]))
    - title: Time to the first byte
      about: For a model that streams, this is its first token. Time spent held is left out.
      unit: s
      queries:
        '{{service}} median': >
          histogram_quantile(0.5, sum by (workspace, service, le) (rate(
            skybus_serve_first_byte_seconds_bucket{workspace=~"$workspace", service=~"$service"}[$__rate_interval])))
        '{{service}} 95%': >
          histogram_quantile(0.95, sum by (workspace, service, le) (rate(
            skybus_serve_first_byte_seconds_bucket{workspace=~"$workspace", service=~"$service"}[$__rate_interval])))
    - title: Requests under way
      about: Held ones wait for a replica, as when a service wakes from zero.
      queries:
        '{{service}} with a replica': >
          sum by (workspace, service) (skybus_serve_requests_in_flight{workspace=~"$workspace", service=~"$service"})
        '{{service}} held': >
          sum by (workspace, service) (skybus_serve_requests_held{workspace=~"$workspace", service=~"$service"})
    - title: Retries
      about: Tries that failed on one replica and went to another.
      unit: ops
      queries:
        '{{service}}': >
          sum by (workspace, service) (
            rate(skybus_serve_retries_total{workspace=~"$workspace", service=~"$service"}[$__rate_interval]))
  Replicas:
    - title: Wanted and routed
      about: What the autoscaler wants, and how many take requests.
      queries:
        '{{service}} wanted': >
          max by (workspace, service) (skybus_serve_target_replicas{workspace=~"$workspace", service=~"$service"})
        '{{service}} routed': >
          min by (workspace, service) (skybus_serve_routed_replicas{workspace=~"$workspace", service=~"$service"})
    - title: Replicas by status
      kind: stack
      about: "`skybus serve status` gives the reason for each."
      queries:
        '{{status}}': >
          sum by (status) (max by (workspace, service, status) (
            skybus_serve_replicas{workspace=~"$workspace", service=~"$service"}))
    - title: Time for a replica to get ready
      about: The mean, of all services over the last hour. It is how late scaling up takes effect.
      unit: s
      queries:
        mean: >
          sum(rate(skybus_serve_replica_start_seconds_sum[1h]))
          / sum(rate(skybus_serve_replica_start_seconds_count[1h]))
    - title: Replicas ended an hour
      kind: stack
      about: Of all services, by their fate. TERMINATED ones were removed on purpose.
      queries: {'{{status}}': 'sum by (status) (increase(skybus_serve_replicas_ended_total[1h])) > 0'}
