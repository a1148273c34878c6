{{- /* The coordinators, and the Service of their API. */ -}}
{{- $coordinator := .Values.coordinator }}
{{- $selector := include "hexfleet.selector" (list . "coordinator") }}
{{- $secret := include "hexfleet.secret" . }}
{{- $team := include "hexfleet.teamFiles" . | fromJson }}
{{- $annotations := deepCopy ($coordinator.podAnnotations | default dict) }}
{{- if $team }}
{{- /* A coordinator reads the files only at its start, so a change must replace the pods. */ -}}
{{- $_ := set $annotations "checksum/team-config" (toJson $team | sha256sum) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hexfleet.metadata" (list . "" "coordinator") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hexfleet.metadata" (list . "-coordinator" "coordinator") | nindent 2 }}
spec:
  replicas: {{ $coordinator.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  progressDeadlineSeconds: {{ include "hexfleet.seconds" $coordinator.startTimeout | add 600 }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $coordinator.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "hexfleet.pod" (list . $coordinator) | nindent 6 }}
      {{- include "hexfleet.spread" (list . "coordinator") | nindent 6 }}
      automountServiceAccountToken: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: coordinator
          image: {{ include "hexfleet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [hexfleet, coordinator]
          env:
            {{- include "hexfleet.env" (list . "coordinator") | nindent 12 }}
            {{- include "hexfleet.fromSecret" (list "HEXFLEET_ADMIN_TOKEN" $secret "admin-token") | nindent 12 }}
            {{- include "hexfleet.fromSecret" (list "HEXFLEET_SECRETS_KEY" $secret "secrets-key") | nindent 12 }}
            - { name: HEXFLEET_LISTEN, value: "0.0.0.0:7420" }
            - { name: HEXFLEET_REPLICAS, value: {{ .Values.nats.replicas | quote }} }
            - { name: HEXFLEET_LEASE, value: {{ $coordinator.lease | quote }} }
            - { name: HEXFLEET_RATE_LIMIT, value: {{ int $coordinator.rateLimit | quote }} }
            {{- with $coordinator.retention }}
            - { name: HEXFLEET_RETENTION, value: {{ quote . }} }
            {{- end }}
            {{- with $coordinator.webhookSecret }}
            {{- include "hexfleet.fromSecret" (list "HEXFLEET_WEBHOOK" . "webhook-url") | nindent 12 }}
            {{- include "hexfleet.fromSecret" (list "HEXFLEET_WEBHOOK_SECRET" . "webhook-secret") | nindent 12 }}
            {{- end }}
            {{- with $coordinator.publicUrl }}
            - { name: HEXFLEET_PUBLIC_URL, value: {{ quote . }} }
            {{- end }}
            {{- if $team }}
            - { name: HEXFLEET_TEAM_CONFIG, value: /etc/hexfleet/team }
            {{- end }}
            {{- with $coordinator.oidc }}
            {{- range $name, $value := dict "ISSUER" .issuer "CLIENT_ID" .clientId "ADMINS" (join ";" .admins) "MEMBERS" (join ";" .members) "VIEWERS" (join ";" .viewers) }}
            {{- if $value }}
            - { name: HEXFLEET_OIDC_{{ $name }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- with .clientSecret }}
            {{- include "hexfleet.fromSecret" (list "HEXFLEET_OIDC_CLIENT_SECRET" . "client-secret") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- with concat .Values.env $coordinator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: http, containerPort: 7420 }
          startupProbe:
            httpGet: { port: http, path: /healthz }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: {{ div (include "hexfleet.seconds" $coordinator.startTimeout) 2 | max 1 }}
          readinessProbe:
            httpGet: { port: http, path: /readyz }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { port: http, path: /healthz }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service sends it requests for a moment after it is told to stop.
            preStop:
              exec: { command: [sleep, "3"] }
          resources:
            {{- toYaml $coordinator.resources | nindent 12 }}
          securityContext:
            {{- include "hexfleet.confined" . | nindent 12 }}
          volumeMounts:
            {{- include "hexfleet.mounts" . | nindent 12 }}
            {{- if $team }}
            - { name: team-config, mountPath: /etc/hexfleet/team, readOnly: true }
            {{- end }}
      volumes:
        {{- include "hexfleet.volumes" . | nindent 8 }}
        {{- if $team }}
        - name: team-config
          configMap:
            name: {{ (include "hexfleet.metadata" (list . "-team-config" "coordinator") | fromYaml).name }}
            items:
              {{- range $path, $_ := $team }}
              - { key: {{ sha256sum $path | quote }}, path: {{ quote $path }} }
              {{- end }}
        {{- end }}
