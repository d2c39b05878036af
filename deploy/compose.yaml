# A server on SQLite, and three agents that play experiment.toml to its end.
#
#     echo "FEDBANDIT_ADMIN_TOKEN=$(openssl rand -hex 24)" > .env
#     docker compose build server berlin
#     docker compose up
name: fedbandit

x-container: &container
  image: fedbandit:0.3.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-admin-token: &admin-token ${FEDBANDIT_ADMIN_TOKEN:?set it to a long random secret}
x-experiment: &experiment ./experiment.toml:/etc/fedbandit/experiment.toml:ro

x-agent: &agent
  <<: *container
  image: fedbandit-agent:0.3.0
  restart: on-failure
  depends_on:
    enrolment: {condition: service_completed_successfully}
  environment:
    FEDBANDIT_SERVER: http://server:8000
    FEDBANDIT_TOKEN_FILE: /enrolment/token

services:
  server:
    <<: *container
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, /etc/fedbandit/experiment.toml]
    restart: unless-stopped
    environment:
      FEDBANDIT_ADMIN_TOKEN: *admin-token
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*experiment, "server:/data"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      timeout: 5s
      start_period: 30s

  # Makes one enrolment token, once. Each agent exchanges it for a token of its own, and never sees the admin's.
  enrolment:
    <<: *container
    entrypoint: [sh, -c]
    command: ["test -s /data/token || fedbandit token create mirrors --role enrol > /data/token"]
    depends_on:
      server: {condition: service_healthy}
    environment:
      FEDBANDIT_SERVER: http://server:8000
      FEDBANDIT_TOKEN: *admin-token
    volumes: ["enrolment:/data"]

  berlin:
    <<: *agent
    build: {context: .., dockerfile: deploy/Dockerfile, target: agent} # for the other agents too
    command: [agent, /etc/fedbandit/experiment.toml, --name, berlin]
    volumes: [*experiment, "enrolment:/enrolment:ro", "berlin:/data"]

  boston:
    <<: *agent
    command: [agent, /etc/fedbandit/experiment.toml, --name, boston]
    volumes: [*experiment, "enrolment:/enrolment:ro", "boston:/data"]

  osaka:
    <<: *agent
    command: [agent, /etc/fedbandit/experiment.toml, --name, osaka]
    volumes: [*experiment, "enrolment:/enrolment:ro", "osaka:/data"]

volumes:
  server:
  enrolment:
  berlin:
  boston:
  osaka:
