# The server, Prometheus and Grafana on one machine. Every port is published on loopback alone.
name: qlinear
services:
  server:
    build: ../..
    command: [--model=model=/weights, --listen=0.0.0.0:50051, --http-listen=0.0.0.0:9400, --insecure]
    read_only: true
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["${MODEL:-../../tests/data/checkpoints/gptq_4bit_gated_mlp/model}:/weights:ro"]
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/qlinear/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/qlinear.json
    volumes:
      - ./datasource.yaml:/etc/grafana/provisioning/datasources/qlinear.yaml:ro
      - ../helm/qlinear/files/dashboard.json:/etc/grafana/qlinear.json:ro
