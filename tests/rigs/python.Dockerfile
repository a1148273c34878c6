# Stands in for the official Python image, and for that of uv.
ARG BASE
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv python-is-python3 libpq5 \
 && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0 && ln -s /opt/uv/bin/uv /usr/local/bin/
# uv would otherwise trust only its own list of authorities, and so no package mirror.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
