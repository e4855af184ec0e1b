# The six services on one machine, with one NATS node. See docs/cluster.md.
name: livesmith

x-services: &services
  image: livesmith:0.2.0
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s  # a step in hand goes back to its queue
  mem_limit: 1g
  configs: [nats-ca]
  networks: [bus]
  depends_on:
    provision: {condition: service_completed_successfully}

x-builder: &builder
  <<: *services
  image: &builder-image ${BUILDER_IMAGE:-livesmith-builder:0.2.0}
  mem_limit: 8g
  volumes: ["targets:/var/cache/livesmith/targets:ro"]
  depends_on:
    provision: {condition: service_completed_successfully}
    prepare: {condition: service_completed_successfully}

x-authority: &authority
  LIVESMITH_NATS_CA_FILE: /nats-ca

x-qdrant: &qdrant
  LIVESMITH_QDRANT_URL: http://qdrant:6333
  LIVESMITH_QDRANT_API_KEY: ${QDRANT_PASSWORD:?}
  LIVESMITH_EMBEDDINGS: "off"

services:
  nats:
    image: docker.io/library/nats:2.10.27-alpine
    command: [nats-server, --config, /etc/nats/single.conf]
    restart: unless-stopped
    env_file: .env
    environment:
      STORE_LIMIT: ${STORE_LIMIT:-70G}
    networks: [bus]
    volumes:
      - ./single.conf:/etc/nats/single.conf:ro
      - ./k8s/nats/users.conf:/etc/nats/users.conf:ro
      - ./nats-tls:/etc/tls:ro
      - nats:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s

  qdrant:
    image: docker.io/qdrant/qdrant:v1.21.0
    restart: unless-stopped
    networks: [bus]
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_PASSWORD:?}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage"]

  # One service builds each image: builds that run side by side trip over a shared tag.
  provision:
    <<: *services
    build: {context: .., dockerfile: deploy/Dockerfile, target: services}
    command: [livesmith, provision, --replicas, "1"]
    restart: "no"
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://admin:${ADMIN_PASSWORD:?}@nats:4222
    depends_on:
      nats: {condition: service_healthy}

  prepare:
    <<: *builder
    build: {context: .., dockerfile: deploy/Dockerfile, target: builder}
    command: [livesmith, target, prepare, "${RELEASE:-6.1.0-47-cloud-amd64}", --measure-workloads]
    restart: "no"
    networks: [outside]
    volumes: ["targets:/var/cache/livesmith/targets"]
    depends_on: {}

  index:
    <<: *builder
    command: [livesmith, index, --kernel-version, "${RELEASE:-6.1.0-47-cloud-amd64}"]
    restart: on-failure:3
    environment:
      <<: [*authority, *qdrant]
      LIVESMITH_NATS_URL: tls://advisor:${ADVISOR_PASSWORD:?}@nats:4222

  resolver:
    <<: *services
    command: [livesmith, serve, resolver]
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://resolver:${RESOLVER_PASSWORD:?}@nats:4222
      LIVESMITH_NVD_API_KEY: ${LIVESMITH_NVD_API_KEY:-}
    networks: [bus, outside]

  patcher:
    <<: *builder
    command: [livesmith, serve, patcher]
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://patcher:${PATCHER_PASSWORD:?}@nats:4222

  builder:
    <<: *builder
    command: [livesmith, serve, builder]
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://builder:${BUILDER_PASSWORD:?}@nats:4222
      LIVESMITH_IMAGE: *builder-image

  verifier:
    <<: *builder
    command: [livesmith, serve, verifier]
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://verifier:${VERIFIER_PASSWORD:?}@nats:4222
    # Without these two lines, VMs are emulated.
    devices: [/dev/kvm]
    group_add: ["${KVM_GROUP:?set it to the group id of /dev/kvm}"]

  advisor:
    <<: *services
    command: [livesmith, serve, advisor]
    environment:
      <<: [*authority, *qdrant]
      LIVESMITH_NATS_URL: tls://advisor:${ADVISOR_PASSWORD:?}@nats:4222
      LIVESMITH_MODEL_API_KEY: ${LIVESMITH_MODEL_API_KEY:-}
    mem_limit: 2g
    networks: [bus, outside]

  reporter:
    <<: *services
    command: [livesmith, serve, reporter, --listen, "0.0.0.0:8471", --wait-for-recovery]
    environment:
      <<: *authority
      LIVESMITH_NATS_URL: tls://reporter:${REPORTER_PASSWORD:?}@nats:4222
      LIVESMITH_NOTIFY_URLS: ${LIVESMITH_NOTIFY_URLS:-}
    networks: [bus, outside]
    ports: ["127.0.0.1:8471:8471"]
    volumes: ["reporter:/var/lib/livesmith"]

configs:
  nats-ca: {file: ./nats-tls/ca.crt}

networks:
  bus: {internal: true}
  outside: {}

volumes:
  nats: {}
  qdrant: {}
  reporter: {}
  targets: {}
