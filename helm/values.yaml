# docs/reference/kubernetes.md explains these. values.schema.json refuses any other key.

# No registry publishes hexfleet's images: build them with `make images`, and push them to yours.
image:
  repository: hexfleet
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
# For every pod, attempts' too: [{ name: registry-login }]
imagePullSecrets: []
fullnameOverride: ""

credentials:
  # Yours instead of the generated one, with the keys admin-token and secrets-key. The chart's NATS
  # also needs nats-coordinator-password, nats-runner-password and nats-route-password.
  existingSecret: ""

# A ConfigMap with PEM certificates that coordinators and runners trust.
privateCa:
  configMap: ""
  key: ca.crt

# An HTTP proxy for coordinators, runners and attempts.
proxy:
  url: ""
  # Instead of `url`, when that has a login: a Secret with the key proxy-url.
  existingSecret: ""
  # Besides the cluster's own names, for coordinators and runners.
  noProxy: []

# More variables for coordinators and runners, as in a container's `env`: OTEL_*, HEXFLEET_LOG.
env: []
# How long coordinators and runners wait at their start for what they depend on.
patience: 5m

# For the chart's own pods. On OpenShift, set the two ids and nats.fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: { type: RuntimeDefault }

coordinator:
  replicas: 2
  lease: 15s
  retention: "" # for ever
  rateLimit: 200
  # A Secret with the keys webhook-url and webhook-secret.
  webhookSecret: ""
  # Where browsers reach the board. It may have a path. Single sign-on needs it.
  publicUrl: ""
  oidc:
    issuer: ""
    clientId: ""
    # A Secret with the key client-secret.
    clientSecret: ""
    # The groups that give each role.
    admins: []
    members: []
    viewers: []
  # It answers nothing until it has read the whole journal, and is restarted if that takes longer.
  startTimeout: 30m
  env: []
  resources:
    requests: { cpu: 50m, memory: 256Mi }
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The team's config, as texts: --set-file teamConfig.config=config.yaml. docs/reference/team-config.md has the rules.
teamConfig:
  config: ""
  # By name: { nightly: TEXT }
  graphs: {}
  # By path in HOME: { .claude/CLAUDE.md: TEXT }
  harness: {}

# What every pool starts from. Maps are merged, and lists are replaced.
runnerDefaults:
  replicas: 2
  slots: 2
  # `docker` mounts the node's socket, and so needs the privileged Pod Security level.
  executor: kubernetes
  # For runs that set no `sandbox.image`.
  image: "" # hexfleet-agent:APPVERSION
  # Its agent CLIs and git go into any image that lacks them.
  agentsImage: "" # the same as `image`
  # What `sandbox.labels` can ask for.
  labels: {}
  # Keys that stay in the runner, behind its gateway. Each names a Secret. `key` defaults to
  # ANTHROPIC_API_KEY or OPENAI_API_KEY, and `url` to the provider's own:
  #   anthropic: { name: model-keys }
  #   openai: { name: model-keys, key: openai, url: "https://llm.example.com/v1" }
  providers: {}
  # Offered to attempts. `key` defaults to the variable's name:
  #   NPM_TOKEN: { name: registry-keys, key: npm }
  secrets: {}
  # How long attempts may take to finish when their runner is stopped. They are then handed on.
  grace: 5m
  scheduleTimeout: 5m
  maxCpus: ""
  maxMemory: ""
  maxDisk: 50g
  minFree: 1g
  allowImages: []
  allowRepos: []
  env: []
  # The runner's own. An attempt's pod asks for its sandbox's `cpus` and `memory`.
  resources:
    requests: { cpu: 50m, memory: 128Mi }
  podLabels: {}
  podAnnotations: {}
  # These four place both the runners and their attempts.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # For attempts' pods alone. Each key of `spec`, such as runtimeClassName, wins over those four.
  attemptPod:
    labels: {}
    annotations: {}
    spec: {}
  docker:
    socket: /var/run/docker.sock
    # On the node. Each runner gets a folder in it.
    dir: /var/lib/hexfleet-runners
    network: ""
    # Build projects' Dockerfiles and dev containers, which runs their code as root on the node's Docker.
    allowBuild: false
  # Needs KEDA, and a Prometheus that scrapes the coordinators. It replaces `replicas`.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    prometheus: "" # http://prometheus.monitoring:9090
    # The slots that are wanted. By default, the whole fleet's.
    query: ""
    # A TriggerAuthentication's name, and its `authModes`, such as bearer.
    authentication: ""
    authModes: ""
    scaleDownAfter: 10m

# Pools by name, each with what differs from runnerDefaults. `default: null` removes this one.
runners:
  default: {}

nats:
  # 1 or 3. It is fixed at the first install.
  replicas: 1
  image:
    repository: nats
    tag: 2.10.27-alpine
    pullPolicy: IfNotPresent
  storage:
    # For each node, in Gi. The fleet may fill half of it.
    size: 20Gi
    className: "" # the cluster's default
  fsGroup: 10001
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # To use your own NATS, name a Secret with the keys coordinator-url and runner-url. Of the values
  # above, only `replicas` then counts: it is how many copies of the journal that NATS keeps.
  external:
    existingSecret: ""

service:
  type: ClusterIP
  port: 7420
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  # Uploads reach 2 GiB and live events are a stream, so lift the controller's limits here.
  annotations: {}
  tlsSecret: ""

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

disruptionBudgets:
  enabled: true

networkPolicy:
  enabled: true
  # Who may reach the API besides runners, as NetworkPolicy peers. If empty, anyone.
  apiFrom: []
  # What attempts with an open network may reach.
  attempts:
    dns:
      - namespaceSelector:
          matchLabels: { kubernetes.io/metadata.name: kube-system }
        podSelector:
          matchLabels: { k8s-app: kube-dns }
    internet:
      - cidr: 0.0.0.0/0
        except:
          - 10.0.0.0/8
          - 172.16.0.0/12
          - 192.168.0.0/16
          - 100.64.0.0/10 # carrier-grade NAT
          - 169.254.0.0/16 # link-local, where clouds serve a node's credentials
      - cidr: 2000::/3 # leaves out IPv6's private and link-local ranges
    # NetworkPolicy egress rules, for a proxy, a git server or a model inside your network.
    extraEgress: []

# For `helm test`.
test:
  # Any image with sh. By default, that of the pool that takes the run.
  image: ""
  timeout: 4m
