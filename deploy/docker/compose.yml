# Kafka, tsmend, Prometheus and Grafana on one machine, for a trial. Ports are published on loopback only.
# docker compose -f deploy/docker/compose.yml up --build
# For a trained model in place of the base model, put MODEL_DIR=$PWD/models MODEL=plant.safetensors before it.
name: tsmend

services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_RETENTION_MS: -1 # recorded readings have old timestamps
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic readings
      interval: 20s
      start_period: 1m

  tsmend:
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    depends_on:
      kafka: {condition: service_healthy}
    environment:
      TSMEND_MODEL: ${MODEL:+/models/${MODEL}} # an empty variable counts as unset
      TSMEND_BROKERS: kafka:19092
      TSMEND_INPUT_TOPIC: readings
      TSMEND_OUTPUT_TOPIC: readings.repaired
    volumes:
      # A mounted file would go on showing the old model, since `train` replaces the file with a new one.
      - ${MODEL_DIR:-no-model}:/models:ro
      - state:/var/lib/tsmend
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 1m
    restart: on-failure:10

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/tsmend.json
    volumes:
      - ./datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/tsmend.json:ro

volumes:
  no-model:
  state:
