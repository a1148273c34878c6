# The agent image, with a real ACP agent and the package from which tests make an MCP server.
ARG BASE
FROM $BASE
USER root
# Vibe needs an older `mcp`, so each has an environment of its own.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/vibe && /opt/vibe/bin/pip install --no-cache-dir mistral-vibe==3.0.2 \
 && python3 -m venv /opt/mcp && /opt/mcp/bin/pip install --no-cache-dir mcp==2.4.1 \
 && ln -s /opt/vibe/bin/vibe-acp /usr/local/bin/ \
 && printf '#!/bin/sh\nexec /opt/mcp/bin/python "$@"\n' >/usr/local/bin/test-python \
 && chmod +x /usr/local/bin/test-python
USER agent
