# A fleet on one machine. docs/reference/compose.md has the settings.
#
#   make images
#   docker compose -f deploy/compose.yaml up --wait
name: hexfleet

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "5" }

x-hexfleet: &hexfleet
  <<: *service
  image: ${HEXFLEET_FLEET_IMAGE:-hexfleet}
  init: true
  entrypoint: [bash, /entrypoint]

x-entrypoint: &entrypoint ./compose/entrypoint:/entrypoint:ro

x-environment: &environment
  # After a reboot Docker starts everything at once, whatever depends_on says.
  HEXFLEET_PATIENCE: 5m
  # A profile cannot change another service, but the variable that selects it can.
  OTEL_EXPORTER_OTLP_ENDPOINT: ${HEXFLEET_OTLP_ENDPOINT:-${COMPOSE_PROFILES:+http://phoenix:6006}}

x-health: &health
  interval: ${HEXFLEET_HEALTH_INTERVAL:-3s}
  timeout: 5s
  retries: 5
  start_period: 5m

services:
  # Makes the credentials at the first start. No other service has all three volumes.
  credentials:
    <<: *hexfleet
    command: [credentials]
    restart: "no"
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    working_dir: /credentials/nats
    # Or the image would leave an anonymous volume at each start.
    tmpfs: [/var/lib/hexfleet]
    volumes:
      - *entrypoint
      - nats-users:/credentials/nats
      - coordinator-credentials:/credentials/coordinator
      - runner-credentials:/credentials/runner
      - nats-data:/var/lib/nats

  nats:
    <<: *service
    image: ${HEXFLEET_NATS_IMAGE:-nats:2.10.27-alpine}
    command: [--config, /etc/hexfleet/server.conf]
    user: "10001:10001"
    volumes:
      - nats-users:/etc/hexfleet
      - ./compose/nats-server.conf:/etc/hexfleet/server.conf:ro
      - ./nats.conf:/etc/hexfleet/nats.conf:ro
      - nats-data:/var/lib/nats
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    depends_on:
      credentials: { condition: service_completed_successfully }

  coordinator:
    <<: *hexfleet
    command: [coordinator]
    environment:
      <<: *environment
      HEXFLEET_LISTEN: 0.0.0.0:7420
      HEXFLEET_TEAM_CONFIG: /etc/hexfleet/team
    env_file: [{ path: coordinator.env, required: false }]
    ports: ["${HEXFLEET_BIND:-127.0.0.1}:${HEXFLEET_PORT:-7420}:7420"]
    tmpfs: [/var/lib/hexfleet]
    volumes:
      - *entrypoint
      - coordinator-credentials:/credentials:ro
      - ${HEXFLEET_TEAM_FOLDER:-./team}:/etc/hexfleet/team:ro
    healthcheck:
      <<: *health
      test: [CMD, bash, /entrypoint, coordinator-health]
    depends_on:
      nats: { condition: service_healthy }

  runner:
    <<: *hexfleet
    command: [runner]
    scale: ${HEXFLEET_RUNNERS:-2}
    # Root only until the entrypoint has joined the socket's group, which differs between machines.
    user: "0:0"
    cap_add: [SETGID, SETUID]
    environment:
      <<: *environment
      HEXFLEET_SERVER: http://coordinator:7420
      HEXFLEET_IMAGE: ${HEXFLEET_AGENT_IMAGE:-hexfleet-agent}
    # With HEXFLEET_PROVIDER=anthropic,openai and their keys in this file, no attempt sees a key.
    env_file: [{ path: runner.env, required: false }]
    volumes:
      - *entrypoint
      - runner-credentials:/credentials:ro
      - runner-data:/var/lib/hexfleet
      - /var/run/docker.sock:/var/run/docker.sock
    # A runner takes up to a minute, after any HEXFLEET_GRACE, to hand its attempts on.
    stop_grace_period: ${HEXFLEET_STOP_TIMEOUT:-90s}
    healthcheck:
      <<: *health
      test: [CMD, bash, /entrypoint, runner-health]
    depends_on:
      coordinator: { condition: service_healthy }

  # Neither of these asks for a login, so HEXFLEET_BIND does not move them off loopback.
  phoenix:
    <<: *service
    profiles: [observe]
    image: ${HEXFLEET_PHOENIX_IMAGE:-arizephoenix/phoenix:version-20.26.1}
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
      PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false"
    ports: ["127.0.0.1:${HEXFLEET_PHOENIX_PORT:-6006}:6006"]
    volumes: ["phoenix-data:/data"]

  prometheus:
    <<: *service
    profiles: [observe]
    image: ${HEXFLEET_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    ports: ["127.0.0.1:${HEXFLEET_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus-alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-data:/prometheus
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

volumes:
  nats-data:
  nats-users:
  coordinator-credentials:
  runner-credentials:
  runner-data:
  phoenix-data:
  prometheus-data:
