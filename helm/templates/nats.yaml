{{- /* The chart's own NATS, unless an outside one is named. */ -}}
{{- if not .Values.nats.external.existingSecret }}
{{- $name := printf "%s-nats" (include "hexfleet.name" .) }}
{{- $nats := .Values.nats }}
{{- $nodes := int $nats.replicas }}
{{- $selector := include "hexfleet.selector" (list . "nats") }}
{{- $installed := lookup "apps/v1" "StatefulSet" .Release.Namespace $name | dig "metadata" "annotations" "hexfleet/nodes" (toString $nodes) }}
{{- if ne $installed (toString $nodes) }}
{{- fail (printf "the journal was made with nats.replicas=%s, and cannot change its number of copies; keep that value, or install a new release and move runs with `hexfleet export` and `import`" $installed) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hexfleet.metadata" (list . "-nats" "nats") | nindent 2 }}
data:
  nats.conf: |
    {{- include "hexfleet.natsConfig" . | nindent 4 }}
---
# For clients. Its address never changes, so no cached DNS answer delays a reconnect.
apiVersion: v1
kind: Service
metadata:
  {{- include "hexfleet.metadata" (list . "-nats" "nats") | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - { name: nats, port: 4222, targetPort: nats, appProtocol: tcp }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hexfleet.metadata" (list . "-nats-nodes" "nats") | nindent 2 }}
spec:
  clusterIP: None
  # No node is ready until it has found the others.
  publishNotReadyAddresses: true
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - { name: routes, port: 6222, appProtocol: tcp }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hexfleet.metadata" (list . "-nats" "nats") | nindent 2 }}
  annotations:
    hexfleet/nodes: {{ $nodes | quote }}
spec:
  replicas: {{ $nodes }}
  serviceName: {{ $name }}-nodes
  # Started in order, the first would wait for a quorum for ever. Updates still go one by one.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $nats.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "hexfleet.natsConfig" . | sha256sum)) $nats.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "hexfleet.pod" (list . $nats) | nindent 6 }}
      {{- include "hexfleet.spread" (list . "nats") | nindent 6 }}
      automountServiceAccountToken: false
      securityContext:
        {{- $security := deepCopy .Values.podSecurityContext }}
        {{- with $nats.fsGroup }}
        {{- $security = merge (dict "fsGroup" . "fsGroupChangePolicy" "OnRootMismatch") $security }}
        {{- end }}
        {{- toYaml $security | nindent 8 }}
      containers:
        - name: nats
          image: "{{ $nats.image.repository }}:{{ include "hexfleet.tag" $nats.image.tag }}"
          imagePullPolicy: {{ $nats.image.pullPolicy }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            # NATS parses a variable as config. Unquoted, one that starts with a digit is a number.
            - { name: NATS_NAME, value: '"$(POD_NAME)"' }
            {{- range concat (list "coordinator" "runner") (ternary (list "route") list (gt $nodes 1)) }}
            {{- include "hexfleet.fromSecret" (list (printf "%s_PASSWORD" (upper .)) (include "hexfleet.secret" $) (printf "nats-%s-password" .)) | nindent 12 }}
            - { name: NATS_{{ upper . }}_PASSWORD, value: '"$({{ upper . }}_PASSWORD)"' }
            {{- end }}
            {{- if gt $nodes 1 }}
            {{- $routes := list }}
            {{- range until $nodes }}
            {{- $routes = append $routes (printf "nats://route:$(ROUTE_PASSWORD)@%s-%d.%s-nodes:6222" $name . $name) }}
            {{- end }}
            - { name: NATS_ROUTES, value: {{ toJson $routes | squote }} }
            {{- if not (regexMatch `^v?(2\.(1[1-9]|[2-9][0-9])|[3-9]\.)` (include "hexfleet.tag" $nats.image.tag)) }}
            # On several threads, NATS before 2.11 now and then starts unable to answer the other nodes.
            - { name: GOMAXPROCS, value: "1" }
            {{- end }}
            {{- end }}
          ports:
            - { name: nats, containerPort: 4222 }
            - { name: routes, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # Passes once its streams have caught up, so that an update never takes a quorum away.
          startupProbe:
            httpGet: { port: monitor, path: /healthz }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          # These two ask about this node alone. In NATS 2.10 the other checks also need a leader,
          # so an election would take every node out of the Service.
          readinessProbe:
            httpGet: { port: monitor, path: "/healthz?js-enabled-only=true" }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { port: monitor, path: "/healthz?js-enabled-only=true" }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $nats.resources | nindent 12 }}
          securityContext:
            {{- include "hexfleet.confined" . | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/nats, readOnly: true }
            - { name: data, mountPath: /var/lib/nats }
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $nats.storage.size }} }
{{- end }}
