# NPUSERVE_API_KEY=... docker compose -f docker/compose.yaml up --build
name: npuserve

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # Rotates, which Docker's default does not.

services:
  npuserve:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [TORCH_INDEX]
    environment:
      NPUSERVE_API_KEY: ${NPUSERVE_API_KEY:?set it to the key that clients must send}
      # These are passed on if set.
      NPUSERVE_MODELS:
      NPUSERVE_QUANTIZATION:
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/cache"]
    # As process 1, the server would ignore SIGTERM while it loads its models.
    init: true
    # Requests get 30 s to finish, and connections 5 s more to close.
    stop_grace_period: 45s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    # Read-only and with no way to log in, so the default admin password opens nothing.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/npuserve.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/npuserve.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/npuserve.yml:ro
      - ./grafana/npuserve.json:/etc/grafana/dashboards/npuserve.json:ro
    depends_on: [prometheus]

volumes:
  cache:
  prometheus:
