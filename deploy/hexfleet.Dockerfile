# hexfleet itself, to run as a coordinator or a runner. The build context is a
# folder that holds a Linux `hexfleet` binary; `make images` prepares one.
#
#   docker build -t hexfleet -f deploy/hexfleet.Dockerfile FOLDER
#
# The base needs git 2.38 or later, and a glibc no older than the binary's.
ARG BASE=debian:13-slim
FROM ${BASE}

# A base that has both packages already builds without a network.
RUN if ! command -v git || ! test -s /etc/ssl/certs/ca-certificates.crt; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive \
         apt-get install -y --no-install-recommends ca-certificates git openssh-client \
      && rm -rf /var/lib/apt/lists/*; \
    fi \
 && { dpkg --compare-versions "$(git version | cut -d' ' -f3)" ge 2.38 \
      || { echo "hexfleet needs git 2.38 or later: use a newer BASE" >&2; exit 1; }; } \
 && useradd --uid 10001 --user-group --home-dir /var/lib/hexfleet hexfleet \
 && install -d -o hexfleet -g hexfleet /var/lib/hexfleet

ENV HEXFLEET_DIR=/var/lib/hexfleet
VOLUME /var/lib/hexfleet
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["hexfleet"]

# Last, so that a new binary rebuilds this layer alone.
COPY hexfleet /usr/local/bin/hexfleet
