# For docker-compose.yml: takes spans over OTLP, keeps them for a week, and answers Grafana.
receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}

processors:
  batch: {}

exporters:
  jaeger_storage_exporter: {trace_storage: disk}

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          directories: {keys: /tmp/traces, values: /tmp/traces}
          ephemeral: false
          ttl: {spans: 168h}
  jaeger_query:
    storage: {traces: disk}
    http: {endpoint: "0.0.0.0:16686"}
  healthcheckv2:
    use_v2: true
    http: {endpoint: "127.0.0.1:13133"}

service:
  extensions: [jaeger_storage, jaeger_query, healthcheckv2]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [jaeger_storage_exporter]
