# Stands in for the official Rust image, which keeps cargo's downloads outside HOME too.
ARG BASE
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends cargo gcc libc6-dev \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -m 777 /usr/local/cargo
ENV CARGO_HOME=/usr/local/cargo
