# A sandbox image with claude, codex, git and bash. It needs no build context:
#
#   docker build -t hexfleet-agent - <deploy/agent.Dockerfile
#
# hexfleet picks the uid and HOME of each attempt, so everything here is
# world-readable and on PATH.
ARG BASE=debian:13-slim
FROM ${BASE}

# The makers ship both CLIs in Python packages. This SDK holds claude 2.1.358.
ARG CLAUDE_AGENT_SDK_VERSION=0.2.205
ARG CODEX_VERSION=0.169.0

# Neither CLI needs Python to run, so pip leaves in the layer that it came in.
# codex calls helpers that lie beside it, hence links rather than copies.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install -y --no-install-recommends bash ca-certificates git python3-pip \
 && python3 -m pip install --no-cache-dir --no-compile --no-deps --only-binary :all: \
      --root-user-action ignore --target /opt/agents \
      "claude-agent-sdk==${CLAUDE_AGENT_SDK_VERSION}" "openai-codex-cli-bin==${CODEX_VERSION}" \
 && apt-get purge -y --autoremove python3-pip \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && chmod -R a+rX /opt/agents \
 && ln -s /opt/agents/claude_agent_sdk/_bundled/claude /opt/agents/codex_cli_bin/bin/codex \
      /usr/local/bin/ \
 && useradd --create-home --shell /bin/bash agent \
 && install -d -o agent -g agent /workspace

USER agent
WORKDIR /workspace
CMD ["bash"]
