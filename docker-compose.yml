# PostgreSQL, Temporal, its UI, and headway workers. See docs/deployment.md.
name: headway

x-password: &password ${POSTGRES_PASSWORD:-headway}

services:
  postgres:
    image: postgres:16.10
    environment:
      POSTGRES_USER: headway
      POSTGRES_PASSWORD: *password
      POSTGRES_DB: headway
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first start listens on its socket alone before it restarts.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, headway]
      interval: 3s
      retries: 40
    restart: unless-stopped

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    environment:
      SQL_PASSWORD: *password
    volumes: ["./deploy:/deploy:ro"]
    entrypoint: [sh, /deploy/schema.sh]
    depends_on:
      postgres: {condition: service_healthy}
    restart: on-failure:3

  temporal:
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: headway
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/temporal.yaml
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./deploy:/deploy:ro"]
    healthcheck:
      test: [CMD, nc, -z, localhost, "7233"]
      interval: 3s
      retries: 60
    depends_on:
      temporal-schema: {condition: service_completed_successfully}
    restart: unless-stopped

  temporal-namespace:
    image: temporalio/admin-tools:1.31.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["./deploy:/deploy:ro"]
    entrypoint: [sh, /deploy/namespace.sh]
    depends_on:
      temporal: {condition: service_healthy}
    restart: on-failure:3

  temporal-ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal: {condition: service_healthy}
    restart: unless-stopped

  # It has no name and no published port, so `--scale worker=N` works.
  worker:
    build: .
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      HEADWAY_STORE: postgresql://headway@postgres/headway
      PGPASSWORD: *password
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    volumes:
      - ${HEADWAY_PROJECT:-./deploy/project}:/project:ro
      - workspace:/workspace
    stop_grace_period: 40s  # Longer than the worker's own 30 s.
    init: true
    depends_on:
      postgres: {condition: service_healthy}
      temporal-namespace: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  postgres:
  workspace:
