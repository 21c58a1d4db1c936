# Requires MODEL, GRAFANA_PASSWORD, PAGER_URL and NOTICES_URL in the environment. Every port is published on loopback.
name: offnominal

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  offnominal:
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    depends_on: [kafka]
    stop_grace_period: 40s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    volumes:
      - type: bind
        source: ${MODEL:?the absolute path of a model file}
        target: /etc/offnominal/model
        read_only: true
    environment:
      OFFNOMINAL_BROKER: kafka:19092
      OFFNOMINAL_MODEL: /etc/offnominal/model
      OFFNOMINAL_HTTP_HOST: 0.0.0.0  # reachable only on the Compose network, because no port is published

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?a password for Grafana's user admin}
      PROMETHEUS_URL: http://prometheus:9090
      PAGER_URL: ${PAGER_URL:?the webhook for critical alerts}
      NOTICES_URL: ${NOTICES_URL:?the webhook for warnings}

volumes: {kafka: {}, prometheus: {}, grafana: {}}
