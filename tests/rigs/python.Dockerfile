# Stands in for the official Python image.
ARG BASE
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv python-is-python3 libpq5 \
 && rm -rf /var/lib/apt/lists/*
