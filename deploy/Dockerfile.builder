# Anolis OS 23.4 with the compiler of its kernel, kpatch-build, QEMU and livesmith.
# Build it from the repository's root: see docs/anolis.md.
ARG BASE=docker.io/openanolis/anolisos:23.4
ARG DEBIAN=docker.io/library/debian:12-slim

# Two programs that Anolis's own repositories cannot be relied on to have.
FROM ${DEBIAN} AS borrowed
RUN apt-get update \
    && apt-get install --yes --no-install-recommends dropbear-bin tini \
    && mkdir -p /out/bin /out/lib \
    && cp /usr/sbin/dropbear /usr/bin/dropbearkey /out/bin \
    && cp /usr/bin/tini-static /out/bin/tini \
    && cd /usr/lib/x86_64-linux-gnu \
    && cp -L libtomcrypt.so.1 libtommath.so.1 /lib/x86_64-linux-gnu/libcrypt.so.1 /out/lib

FROM ${BASE}
# kpatch-build refuses any gcc but the one that built the kernel, and the updates have a later one.
ARG GCC=12.3.0-16.an23
ARG ANOLIS_MIRROR=https://mirrors.openanolis.cn/anolis/23.4
# Where kpatch-build, nats-server and busybox come from. Without it, from Debian's snapshot archive.
ARG LIVESMITH_DEBIAN_MIRROR

RUN rpm --import /etc/pki/rpm-gpg/RPM-GPG-KEY-ANOLIS* \
    && dnf --assumeyes --setopt=install_weak_deps=False \
        --repofrompath=released,${ANOLIS_MIRROR}/os/x86_64/os --setopt=released.gpgcheck=1 \
        install --allowerasing gcc-${GCC} cpp-${GCC} libgcc-${GCC} libgomp-${GCC} \
        elfutils findutils gzip python3 shadow-utils util-linux zstd \
    && dnf clean all \
    && useradd --uid 10001 --user-group --home-dir /var/lib/livesmith livesmith \
    && install -d -o livesmith -g livesmith /var/lib/livesmith /var/lib/livesmith/runs \
        /var/cache/livesmith /var/cache/livesmith/targets
COPY --from=borrowed /out /opt/borrowed
COPY . /opt/livesmith
ENV PATH=/opt/livesmith/.venv/bin:$PATH
ENV LIVESMITH_HOME=/var/lib/livesmith
ENV LIVESMITH_CACHE=/var/cache/livesmith
RUN cp /opt/borrowed/bin/* /usr/local/bin \
    && for library in /opt/borrowed/lib/*; do \
        [ -e "/usr/lib64/${library##*/}" ] || cp "$library" /usr/lib64; done \
    && PIP_NO_CACHE_DIR=1 /opt/livesmith/scripts/bootstrap \
    && LIVESMITH_HOME=/tmp/home livesmith doctor --install-only \
    && rpm --query gcc-${GCC} \
    && dropbear -V \
    && dnf clean all \
    && rm -rf /tmp/home /var/cache/livesmith/downloads \
    && chown -R livesmith:livesmith /var/cache/livesmith

WORKDIR /var/lib/livesmith
USER 10001:10001
ENTRYPOINT ["tini", "--"]
CMD ["livesmith", "--help"]
