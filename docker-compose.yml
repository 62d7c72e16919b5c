# Skybus with one container for each service. docs/server.md says how to make the secrets.
name: skybus

x-environment: &environment
  SKYBUS_HOME: /var/lib/skybus/home
  SKYBUS_OBJECT_STORE: /var/lib/skybus/objects
  SKYBUS_LISTEN: 0.0.0.0:46590
  SKYBUS_NATS_URL: nats://skybus:${SKYBUS_NATS_PASSWORD:?}@nats:4222
  SKYBUS_LOG_LEVEL:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_TRACES_EXPORTER:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_SDK_DISABLED:

x-image: &image
  image: skybus
  pull_policy: never
  init: true
  cap_drop: [ALL]
  logging: &logging
    driver: local

x-service: &service
  <<: *image
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}
    nats: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client as h, sys; c = h.HTTPConnection("127.0.0.1", 46590);
        c.request("GET", "/readyz"); sys.exit(c.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  # The only one that holds the administrator's password. It also builds the image.
  init:
    <<: *image
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [skybus, run, init]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: *environment
      SKYBUS_ADMIN_DATABASE_URL: postgresql://skybus:${SKYBUS_POSTGRES_PASSWORD:?}@postgres/postgres
      SKYBUS_GATEWAY_DATABASE_URL: &gateway-database
        postgresql://skybus_gateway:${SKYBUS_GATEWAY_PASSWORD:?}@postgres/postgres
      SKYBUS_OPTIMIZER_DATABASE_URL: &optimizer-database
        postgresql://skybus_optimizer:${SKYBUS_OPTIMIZER_PASSWORD:?}@postgres/postgres
      SKYBUS_PROVISIONER_DATABASE_URL: &provisioner-database
        postgresql://skybus_provisioner:${SKYBUS_PROVISIONER_PASSWORD:?}@postgres/postgres
      SKYBUS_JOB_CONTROLLER_DATABASE_URL: &jobs-database
        postgresql://skybus_jobs:${SKYBUS_JOBS_PASSWORD:?}@postgres/postgres
      SKYBUS_SERVE_CONTROLLER_DATABASE_URL: &serve-database
        postgresql://skybus_serve:${SKYBUS_SERVE_PASSWORD:?}@postgres/postgres
      SKYBUS_LOG_AGGREGATOR_DATABASE_URL: &logs-database
        postgresql://skybus_logs:${SKYBUS_LOGS_PASSWORD:?}@postgres/postgres
      SKYBUS_BILLING_DATABASE_URL: &billing-database
        postgresql://skybus_billing:${SKYBUS_BILLING_PASSWORD:?}@postgres/postgres
      SKYBUS_ALERTS_DATABASE_URL: &alerts-database
        postgresql://skybus_alerts:${SKYBUS_ALERTS_PASSWORD:?}@postgres/postgres

  gateway:
    <<: *service
    command: [skybus, run, gateway]
    ports: ["127.0.0.1:${SKYBUS_PORT:-46590}:46590"]
    volumes: [objects:/var/lib/skybus/objects, "home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *gateway-database
      SKYBUS_ADMIN_TOKEN: ${SKYBUS_ADMIN_TOKEN:?}
      SKYBUS_SECRET_KEY: ${SKYBUS_SECRET_KEY:?}
      SKYBUS_SUBSCRIBER_NATS_URL: nats://subscriber:${SKYBUS_SUBSCRIBER_PASSWORD:?}@127.0.0.1:${SKYBUS_NATS_PORT:-4222}

  optimizer:
    <<: *service
    command: [skybus, run, optimizer]
    volumes: [objects:/var/lib/skybus/objects, "home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *optimizer-database

  # `local` nodes run in this container, and keep their folders in the home, beside config.yaml.
  provisioner:
    <<: *service
    command: [skybus, run, provisioner]
    volumes: [objects:/var/lib/skybus/objects, home:/var/lib/skybus/home]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *provisioner-database

  job-controller:
    <<: *service
    command: [skybus, run, job-controller]
    volumes: ["home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *jobs-database

  serve-controller:
    <<: *service
    command: [skybus, run, serve-controller]
    volumes: ["home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *serve-database

  # It keeps its last routes in the home. Each service takes one of the ports.
  load-balancer:
    <<: *service
    command: [skybus, run, load-balancer]
    ports: ["127.0.0.1:30001-30020:30001-30020"]
    volumes: [home:/var/lib/skybus/home]
    environment:
      <<: *environment
      SKYBUS_SERVE_HOST: 0.0.0.0

  log-aggregator:
    <<: *service
    command: [skybus, run, log-aggregator]
    volumes: [objects:/var/lib/skybus/objects, "home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *logs-database
      OTEL_EXPORTER_OTLP_LOGS_ENDPOINT:
      OTEL_EXPORTER_OTLP_LOGS_HEADERS:

  billing:
    <<: *service
    command: [skybus, run, billing]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *billing-database

  alerts:
    <<: *service
    command: [skybus, run, alerts]
    volumes: ["home:/var/lib/skybus/home:ro"]
    environment:
      <<: *environment
      SKYBUS_DATABASE_URL: *alerts-database

  postgres:
    image: postgres:18
    # Failed statements and their details may hold secrets.
    command: [postgres, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    restart: unless-stopped
    logging: *logging
    volumes: [postgres:/var/lib/postgresql]
    environment:
      POSTGRES_USER: skybus
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD: ${SKYBUS_POSTGRES_PASSWORD:?}
    healthcheck:
      # Over TCP, because the image's set-up runs a server that listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=skybus, --dbname=postgres]
      interval: 5s
      start_period: 60s

  nats:
    image: nats:2.12-alpine
    command: [nats-server, --config, /etc/nats/skybus.conf]
    restart: unless-stopped
    logging: *logging
    configs: [{source: nats, target: /etc/nats/skybus.conf}]
    ports: ["127.0.0.1:${SKYBUS_NATS_PORT:-4222}:4222"] # For subscribers to events.
    volumes: [nats:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      start_period: 60s

  # It asks for no password.
  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/skybus/prometheus/compose.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d
      - --storage.tsdb.retention.size=10GB
    restart: unless-stopped
    cap_drop: [ALL]
    logging: *logging
    ports: ["127.0.0.1:${SKYBUS_PROMETHEUS_PORT:-9090}:9090"]
    volumes: [prometheus:/prometheus, "./deploy/prometheus:/etc/skybus/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.4.13
    restart: unless-stopped
    cap_drop: [ALL]
    logging: *logging
    ports: ["127.0.0.1:${SKYBUS_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/skybus/dashboards:ro
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${SKYBUS_GRAFANA_PASSWORD:?}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/skybus/dashboards/control-plane.json
      # Each of these would contact a host outside.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"

configs:
  nats:
    content: |
      port: 4222
      http: "127.0.0.1:8222"
      # Rights alone would not do: NATS answers on whatever subject a request names, and so would publish
      # there for a reader. In an account of their own, subscribers have nothing of ours to name.
      accounts {
        SKYBUS {
          jetstream: enabled
          users: [{user: skybus, password: "${SKYBUS_NATS_PASSWORD:?}"}]
          exports: [
            {service: "skybus.subscribers.>"}
            {service: "$$JS.API.CONSUMER.INFO.SKYBUS_PUBLIC_EVENTS.*"}
            {service: "$$JS.API.CONSUMER.MSG.NEXT.SKYBUS_PUBLIC_EVENTS.*", response_type: stream}
            {service: "$$JS.ACK.SKYBUS_PUBLIC_EVENTS.>"}
          ]
        }
        SUBSCRIBERS {
          users: [{
            user: subscriber, password: "${SKYBUS_SUBSCRIBER_PASSWORD:?}"
            permissions: {publish: ["$$JS.API.>", "$$JS.ACK.>"], subscribe: ["_INBOX.>"]}
          }]
          imports: [
            {service: {account: SKYBUS, subject: "skybus.subscribers.>"}, to: "$$JS.API.>"}
            {service: {account: SKYBUS, subject: "$$JS.API.CONSUMER.INFO.SKYBUS_PUBLIC_EVENTS.*"}}
            {service: {account: SKYBUS, subject: "$$JS.API.CONSUMER.MSG.NEXT.SKYBUS_PUBLIC_EVENTS.*"}}
            {service: {account: SKYBUS, subject: "$$JS.ACK.SKYBUS_PUBLIC_EVENTS.>"}}
          ]
        }
      }
      jetstream { store_dir: "/data", sync_interval: always, max_file_store: 1TB }

volumes:
  nats:
  home:
  objects:
  postgres:
  prometheus:
  grafana:
