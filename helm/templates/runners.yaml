{{- /* Each pool's runners, and the template of their attempts' pods. */ -}}
{{- range $poolName, $pool := include "hexfleet.pools" . | fromJson }}
{{- $suffix := printf "-runner-%s" $poolName }}
{{- $name := print (include "hexfleet.name" $) $suffix }}
{{- $docker := eq $pool.executor "docker" }}
{{- $selector := include "hexfleet.selector" (list $ "runner") | fromYaml | merge (dict "hexfleet/pool" $poolName) }}

{{- /* The NetworkPolicies select by the instance label, so no value may replace it. */}}
{{- $labels := include "hexfleet.selector" (list $ "attempt") | fromYaml | merge (dict "hexfleet/pool" $poolName) }}
{{- $spec := include "hexfleet.placement" (list $ $pool) | fromYaml }}
{{- range $key, $value := $pool.attemptPod.spec }}{{ $_ := set $spec $key $value }}{{ end }}
{{- if not $.Values.networkPolicy.enabled }}
{{- $warned := dict "name" "prepare" "env" (list (dict "name" "HEXFLEET_NO_POLICIES" "value" "1")) }}
{{- $_ := set $spec "initContainers" (prepend ($spec.initContainers | default list) $warned) }}
{{- end }}
{{- $metadata := dict "labels" (merge $labels $pool.attemptPod.labels) "annotations" $pool.attemptPod.annotations }}
{{- $attemptPod := dict "metadata" $metadata "spec" $spec | toPrettyJson }}
{{- if not $docker }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hexfleet.metadata" (list $ $suffix "runner") | nindent 2 }}
data:
  pod.json: |
    {{- $attemptPod | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
{{- /* A Docker runner's folder stays on its node. With a lasting name, its successor takes it over. */}}
kind: {{ ternary "StatefulSet" "Deployment" $docker }}
metadata:
  {{- include "hexfleet.metadata" (list $ $suffix "runner") | nindent 2 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  {{- if $docker }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- else }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $selector $pool.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/attempt-pod" (sha256sum $attemptPod)) $pool.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "hexfleet.pod" (list $ $pool) | nindent 6 }}
      {{- include "hexfleet.spread" (list $ "runner") | nindent 6 }}
      # After its grace, a runner takes up to a minute to store what it hands on.
      terminationGracePeriodSeconds: {{ include "hexfleet.seconds" $pool.grace | add 75 }}
      {{- if $docker }}
      automountServiceAccountToken: false
      # The socket gives root on the node anyway, and its group differs between nodes.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: { type: RuntimeDefault }
      {{- else }}
      serviceAccountName: {{ include "hexfleet.name" $ }}-runner
      securityContext:
        {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- end }}
      containers:
        - name: runner
          image: {{ include "hexfleet.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [hexfleet, runner]
          env:
            {{- include "hexfleet.env" (list $ "runner") | nindent 12 }}
            - name: HEXFLEET_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: HEXFLEET_SERVER, value: {{ include "hexfleet.url" $ | quote }} }
            - { name: HEXFLEET_EXECUTOR, value: {{ $pool.executor }} }
            {{- if $docker }}
            - { name: HEXFLEET_DIR, value: "{{ $pool.docker.dir }}/{{ $.Release.Namespace }}/$(HEXFLEET_NAME)" }
            {{- else }}
            # Anyone may write to the volume's root. The runner makes this folder for itself alone.
            - { name: HEXFLEET_DIR, value: /var/lib/hexfleet/runner }
            - name: POD_UID
              valueFrom: { fieldRef: { fieldPath: metadata.uid } }
            - { name: HEXFLEET_OWNER_POD, value: "$(HEXFLEET_NAME):$(POD_UID)" }
            - { name: HEXFLEET_CONTROL_IMAGE, value: {{ include "hexfleet.image" $ | quote }} }
            - { name: HEXFLEET_POD_TEMPLATE, value: /etc/hexfleet/attempt/pod.json }
            - { name: HEXFLEET_SCHEDULE_TIMEOUT, value: {{ $pool.scheduleTimeout | quote }} }
            {{- end }}
            {{- $pairs := list }}
            {{- range $key, $value := $pool.labels }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
            {{- $offered := list }}
            {{- range $variable, $source := $pool.secrets }}
            {{- if $source }}
            {{- $offered = append $offered $variable }}
            {{- include "hexfleet.fromSecret" (list $variable $source.name ($source.key | default $variable)) | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- $providers := list }}
            {{- range $provider, $source := $pool.providers }}
            {{- if $source }}
            {{- $variable := printf "%s_API_KEY" (upper $provider) }}
            {{- if has $variable $offered }}
            {{- fail (printf "the pool %s has %s in `secrets`, and %s in `providers`; remove the secret" $poolName $variable $provider) }}
            {{- end }}
            {{- $providers = append $providers (list $provider $source.url | compact | join "=") }}
            {{- include "hexfleet.fromSecret" (list $variable $source.name ($source.key | default $variable)) | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- range $flag, $value := dict
              "SLOTS" $pool.slots
              "IMAGE" ($pool.image | default (printf "hexfleet-agent:%s" $.Chart.AppVersion))
              "AGENTS_IMAGE" ($pool.agentsImage | default $pool.image | default (printf "hexfleet-agent:%s" $.Chart.AppVersion))
              "ALLOW_BUILD" (ternary "true" "" (and $docker (not (empty $pool.docker.allowBuild))))
              "GRACE" $pool.grace
              "LABEL" (join "," $pairs)
              "SECRET" (join "," $offered)
              "PROVIDER" (join "," $providers)
              "NETWORK" (ternary $pool.docker.network "" $docker)
              "PROXY" (ternary "" "$(HTTPS_PROXY)" (empty (or $.Values.proxy.url $.Values.proxy.existingSecret)))
              "MAX_CPUS" $pool.maxCpus
              "MAX_MEMORY" $pool.maxMemory
              "MAX_DISK" $pool.maxDisk
              "MIN_FREE" $pool.minFree
              "ALLOW_IMAGE" (join "," $pool.allowImages)
              "ALLOW_REPO" (join "," $pool.allowRepos)
            }}
            {{- if $value }}
            - { name: HEXFLEET_{{ $flag }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- if $.Values.privateCa.configMap }}
            - { name: GIT_SSL_CAINFO, value: "$(HEXFLEET_CA)" }
            {{- end }}
            {{- with concat $.Values.env $pool.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- /* A runner listens on no port. It touches this file every second once it is ready. */}}
          {{- $alive := list "sh" "-c" `find "$HEXFLEET_DIR/alive" -mmin -1 | read -r found` | toJson }}
          startupProbe:
            exec: { command: {{ $alive }} }
            periodSeconds: 2
            timeoutSeconds: 5
            # Ten more minutes, in which a Docker runner pulls its image.
            failureThreshold: {{ div (include "hexfleet.seconds" $.Values.patience | add 600) 2 }}
          livenessProbe:
            exec: { command: {{ $alive }} }
            periodSeconds: 20
            timeoutSeconds: 10
            # One that hangs will not drain.
            terminationGracePeriodSeconds: 30
          resources:
            {{- toYaml $pool.resources | nindent 12 }}
          securityContext:
            {{- $security := include "hexfleet.confined" $ | fromYaml }}
            {{- /* It hands workspaces to the attempts' user, and reads and removes what they leave. */}}
            {{- if $docker }}{{ $_ := set $security.capabilities "add" (list "CHOWN" "DAC_OVERRIDE" "FOWNER") }}{{ end }}
            {{- toYaml $security | nindent 12 }}
          volumeMounts:
            {{- include "hexfleet.mounts" $ | nindent 12 }}
            {{- if $docker }}
            - { name: docker, mountPath: /var/run/docker.sock }
            # At the node's own path, since it is the daemon that mounts each workspace.
            - { name: work, mountPath: {{ $pool.docker.dir | quote }} }
            {{- else }}
            - { name: attempt, mountPath: /etc/hexfleet/attempt, readOnly: true }
            - { name: work, mountPath: /var/lib/hexfleet }
            {{- end }}
      volumes:
        {{- include "hexfleet.volumes" $ | nindent 8 }}
        {{- if $docker }}
        - name: docker
          hostPath: { path: {{ $pool.docker.socket | quote }}, type: Socket }
        - name: work
          hostPath: { path: {{ $pool.docker.dir | quote }}, type: DirectoryOrCreate }
        {{- else }}
        - name: attempt
          configMap: { name: {{ $name }} }
        - { name: work, emptyDir: {} }
        {{- end }}
{{- end }}
