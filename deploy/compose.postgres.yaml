# Moves the server of compose.yaml to PostgreSQL.
#
#     echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" >> .env
#     docker compose --file compose.yaml --file compose.postgres.yaml up
x-password: &password ${POSTGRES_PASSWORD:?set it to a long random secret}

services:
  server:
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      FEDBANDIT_DB: postgresql://fedbandit@postgres:5432/fedbandit
      PGPASSWORD: *password # apart from the URL, where it would need escaping

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: fedbandit
      POSTGRES_DB: fedbandit
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the temporary server that sets a new database up listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fedbandit]
      interval: 5s
      start_period: 30s

volumes:
  postgres:
