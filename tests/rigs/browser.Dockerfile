# Debian's Chromium, and the WebDriver server that starts it.
ARG BASE
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends chromium chromium-driver fonts-dejavu-core fonts-inter \
 && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["chromedriver"]
