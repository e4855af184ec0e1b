# Three images, chosen with --target. Build from the repository's root: see docs/cluster.md.
# BASE needs apt and Python 3.11 or later. For `builder`, its gcc must be the target's compiler.
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS services
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv tini \
        apt-utils createrepo-c gpg gpg-agent rpm \
    && useradd --uid 10001 --user-group --home-dir /var/lib/livesmith livesmith \
    && install -d -o livesmith -g livesmith /var/lib/livesmith /var/lib/livesmith/runs \
        /var/cache/livesmith /var/cache/livesmith/targets
COPY . /opt/livesmith
RUN PIP_NO_CACHE_DIR=1 /opt/livesmith/scripts/bootstrap
ENV PATH=/opt/livesmith/.venv/bin:$PATH
ENV LIVESMITH_HOME=/var/lib/livesmith
ENV LIVESMITH_CACHE=/var/cache/livesmith
WORKDIR /var/lib/livesmith
USER 10001:10001
# It passes signals on, and reaps what a killed build leaves.
ENTRYPOINT ["tini", "--"]
CMD ["livesmith", "--help"]

# With the compiler, kpatch-build and QEMU, for Debian targets. Dockerfile.builder is for Anolis.
FROM services AS builder
USER root
RUN LIVESMITH_HOME=/tmp/home livesmith doctor --install-only \
    && rm -rf /tmp/home /var/cache/livesmith/downloads \
    && chown -R livesmith:livesmith /var/cache/livesmith
USER 10001:10001

# For Function Compute, which freezes an instance between requests: HTTP and MCP, and no worker.
FROM services AS function
ENV LIVESMITH_HOME=/tmp/home
ENV LIVESMITH_CACHE=/tmp/cache
EXPOSE 9000
CMD ["livesmith", "serve", "api", "--listen", "0.0.0.0:9000"]
