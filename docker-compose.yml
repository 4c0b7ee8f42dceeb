# cleanlane on Kafka, with synthetic readings, PostgreSQL, Prometheus and Grafana:
#
#   docker compose up --build --scale worker=3
#
# The dashboard is at http://127.0.0.1:8000, Grafana at :3000 and Prometheus at :9090.
# PostgreSQL has no published port. For its prompt, run: docker compose exec postgres psql --username cleanlane
name: cleanlane

x-cleanlane: &cleanlane
  build: { context: ., dockerfile: deploy/Dockerfile }
  init: true
  environment: &settings
    CLEANLANE_SERVICE_LOG_FORMAT: json

# Set POSTGRES_PASSWORD before the first start, if the database is to hold more than the synthetic readings.
x-password: &password ${POSTGRES_PASSWORD:-cleanlane}

x-ready: &ready
  kafka: { condition: service_healthy }
  tune: { condition: service_completed_successfully }

services:
  kafka:
    image: apache/kafka:4.1.1
    # Any KAFKA_* variable discards the image's own settings, so this is the whole set.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_MINUTES: 30
      KAFKA_LOG_ROLL_MS: 600000
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "localhost:19092", "--list"]
      interval: 10s
      timeout: 20s
      retries: 12

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cleanlane
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/postgres:/docker-entrypoint-initdb.d:ro
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "cleanlane"]
      interval: 5s
      retries: 12

  tune:
    <<: *cleanlane
    command:
      - sh
      - -c
      - test -f /workspace/cleanlane.toml || cleanlane sample | cleanlane tune - --out /workspace --budget 10
    volumes: ["workspace:/workspace"]
    healthcheck: { disable: true }

  serve:
    <<: *cleanlane
    # No token, since the port is published on this machine only. To publish it further, set CLEANLANE_TOKEN instead.
    command: >-
      cleanlane serve /workspace --host 0.0.0.0 --allow-anonymous --port 8000 --data /data
      --kafka kafka:19092 --workers 0 --into postgresql://cleanlane@postgres:5432/cleanlane
    environment:
      <<: *settings
      PGPASSWORD: *password
    stop_grace_period: 30s
    depends_on:
      <<: *ready
      postgres: { condition: service_healthy }
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["workspace:/workspace", "data:/data"]  # serve stores schema versions in the workspace
    restart: unless-stopped

  worker:
    <<: *cleanlane
    command: cleanlane worker /workspace --kafka kafka:19092
    depends_on: *ready
    deploy: { replicas: 2 }
    volumes: ["workspace:/workspace:ro"]
    healthcheck: { disable: true }
    restart: unless-stopped

  producer:
    <<: *cleanlane
    command:
      - sh
      - -c
      - cleanlane sample --rows 200000 --skip 12000 | cleanlane send - --kafka kafka:19092 --rate 10
    depends_on:
      serve: { condition: service_healthy }
    healthcheck: { disable: true }
    restart: unless-stopped  # and so sends the same readings again and again

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      POSTGRES_PASSWORD: *password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cleanlane.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  kafka:
  postgres:
  workspace:
  data:
