# A whole site on one Docker host: three brokers, PostgreSQL, two masters and two agents.
#
#     docker compose -f deploy/compose.yaml up -d --build
#     docker compose -f deploy/compose.yaml exec main daybreak status
name: daybreak

x-daybreak: &daybreak
  image: daybreak-compose
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 1m

x-prepared: &prepared
  prepare: {condition: service_completed_successfully}

# All three, since a queue gets replicas only on the nodes that are there when it is made.
x-served: &served
  mq1: {condition: service_healthy}
  mq2: {condition: service_healthy}
  mq3: {condition: service_healthy}
  postgres: {condition: service_healthy}

x-broker: &broker
  image: rabbitmq:4-management
  restart: unless-stopped
  depends_on: *prepared
  command: [sh, /srv/scripts/broker.sh]
  ulimits: {nofile: 65536}
  healthcheck:
    test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_listener, "5671"]
    interval: 10s
    start_period: 2m

x-mounts:
  - &scripts ./docker:/srv/scripts:ro
  - &configuration ../rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro
  - &for-brokers for-brokers:/srv/secrets:ro

services:
  # Makes the passwords and certificates, once.
  prepare:
    <<: *daybreak
    build: {context: .., dockerfile: deploy/Dockerfile, args: {PACKAGES: ""}}
    pull_policy: build
    restart: "no"
    user: root
    command: [sh, /srv/scripts/prepare.sh]
    volumes:
      - *scripts
      - for-brokers:/srv/brokers
      - for-postgres:/srv/postgres
      - main:/var/lib/daybreak
      - main2-ticket:/srv/tickets/main2
      - agent1-ticket:/srv/tickets/agent1
      - agent2-ticket:/srv/tickets/agent2

  mq1:
    <<: *broker
    hostname: mq1
    volumes: [*scripts, *configuration, *for-brokers, mq1:/var/lib/rabbitmq]
  mq2:
    <<: *broker
    hostname: mq2
    volumes: [*scripts, *configuration, *for-brokers, mq2:/var/lib/rabbitmq]
  mq3:
    <<: *broker
    hostname: mq3
    volumes: [*scripts, *configuration, *for-brokers, mq3:/var/lib/rabbitmq]

  postgres:
    image: postgres:18
    restart: unless-stopped
    depends_on: *prepared
    environment:
      POSTGRES_USER: daybreak
      POSTGRES_PASSWORD_FILE: /srv/secrets/password
    volumes: [for-postgres:/srv/secrets:ro, postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, daybreak]
      interval: 5s
      start_period: 1m

  main:
    <<: *daybreak
    depends_on: *served
    command: [sh, /srv/scripts/master.sh]
    environment: {DAYBREAK_GATEWAY_LISTEN: main.localhost}
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - *scripts
      - main:/var/lib/daybreak
      - main2-ticket:/srv/tickets/main2
      - agent1-ticket:/srv/tickets/agent1
      - agent2-ticket:/srv/tickets/agent2
  main2:
    <<: *daybreak
    depends_on: *served
    command: [sh, /srv/scripts/join.sh]
    environment: {DAYBREAK_GATEWAY_LISTEN: main2.localhost}
    ports: ["127.0.0.1:8444:8443"]
    volumes: [*scripts, main2:/var/lib/daybreak, main2-ticket:/srv/ticket]

  agent1:
    <<: *daybreak
    depends_on: *served
    command: [sh, /srv/scripts/join.sh]
    volumes: [*scripts, agent1:/var/lib/daybreak, agent1-ticket:/srv/ticket]
  agent2:
    <<: *daybreak
    depends_on: *served
    command: [sh, /srv/scripts/join.sh]
    volumes: [*scripts, agent2:/var/lib/daybreak, agent2-ticket:/srv/ticket]

volumes:
  for-brokers:
  for-postgres:
  mq1:
  mq2:
  mq3:
  postgres:
  main:
  main2:
  agent1:
  agent2:
  main2-ticket:
  agent1-ticket:
  agent2-ticket:
