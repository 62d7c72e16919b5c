title: control plane
about: Whether the server's work is moving, and where it waits if it is not.
rows:
  Health:
    - title: Services whose work is moving
      kind: number
      about: Of eight. `/readyz` says what holds up the others.
      base: red
      colours: {8: green}
      queries: {services: 'sum(min by (service) (skybus_service_healthy))'}
    - title: Messages waiting
      kind: number
      about: Commands, events and log chunks that services have yet to handle.
      colours: {100: orange, 1000: red}
      queries: {messages: 'sum(max by (service, stream) (skybus_consumer_lag_messages))'}
    - title: Dead letters
      kind: number
      about: Messages that kept failing and were set aside. `skybus dead-letters` lists them.
      colours: {1: red}
      queries: {letters: 'sum(max by (service) (skybus_dead_letters))'}
    - title: Alerts not yet delivered
      kind: number
      about: They are retried until their webhook, Slack or mail server takes them.
      colours: {1: orange}
      queries: {alerts: 'max(skybus_alerts_pending)'}
  API:
    - title: Requests
      kind: stack
      about: By HTTP status.
      unit: reqps
      queries:
        '{{status}}': sum by (status) (rate(skybus_http_request_seconds_count[$__rate_interval]))
    - title: Slowest operations
      about: The 95th percentile of the time until a response starts. Writes may wait on purpose.
      unit: s
      queries:
        '{{operation}}': >
          topk(8, histogram_quantile(0.95,
            sum by (operation, le) (rate(skybus_http_request_seconds_bucket[$__rate_interval]))))
    - title: Time to answer a query
      about: The 95th percentile, in the service that owns the answer.
      unit: s
      queries:
        '{{service}}': >
          histogram_quantile(0.95,
            sum by (service, le) (rate(skybus_query_seconds_bucket[$__rate_interval])))
  Bus:
    - title: Messages handled
      kind: stack
      about: By the service that received them.
      unit: ops
      queries: {'{{service}}': 'sum by (service) (rate(skybus_messages_total[$__rate_interval]))'}
    - title: Consumer lag
      about: Messages that a service has yet to handle. If it only grows, the service is down or stuck.
      queries: {'{{service}}': 'sum by (service) (max by (service, stream) (skybus_consumer_lag_messages))'}
    - title: Outbox age
      about: How long the oldest committed message has waited to be published. It grows while NATS is away.
      unit: s
      queries: {'{{service}}': 'max by (service) (skybus_outbox_age_seconds)'}
    - title: Time to commit a batch
      about: The 95th percentile. Most of it is spent in Postgres.
      unit: s
      queries:
        '{{service}}': >
          histogram_quantile(0.95,
            sum by (service, le) (rate(skybus_inbox_batch_seconds_bucket[$__rate_interval])))
    - title: Reconciler passes
      kind: stack
      about: By how each ended. One that fails is repeated, a little later each time.
      unit: ops
      queries: {'{{result}}': 'sum by (result) (rate(skybus_reconciles_total[$__rate_interval]))'}
    - title: Leases held
      about: Work in hand. A link to a node and a served model each hold one for as long as they last.
      queries: {'{{service}} {{kind}}': 'sum by (service, kind) (skybus_leases_held)'}
  Processes:
    - title: Event-loop lag
      about: The 99th percentile of how late a timer fires. All of a process's work waits that long.
      unit: s
      queries:
        '{{instance}}': >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(skybus_event_loop_lag_seconds_bucket[$__rate_interval])))
    - title: CPU
      about: Of one core, which is about all that a process can use. Near 100%, add a replica.
      unit: percentunit
      queries: {'{{instance}}': 'rate(process_cpu_seconds_total{job=~"skybus.*"}[$__rate_interval])'}
    - title: Memory
      about: Resident. It should follow the number of nodes, and not the time.
      unit: bytes
      queries: {'{{instance}}': 'process_resident_memory_bytes{job=~"skybus.*"}'}
  Logs and alerts:
    - title: Output stored
      about: From all jobs.
      unit: Bps
      queries: {stored: 'sum(rate(skybus_log_bytes_total[$__rate_interval]))'}
    - title: Alert deliveries an hour
      about: Tries, by channel and by how each ended.
      queries:
        '{{channel}} {{result}}': >
          sum by (channel, result) (increase(skybus_alert_deliveries_total[1h])) > 0
