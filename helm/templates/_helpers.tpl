{{/* What the templates share. */}}

{{/* Short enough for a pool's name and a StatefulSet's revision to follow it within 63 bytes. */}}
{{- define "hexfleet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-hexfleet" .Release.Name) (contains "hexfleet" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if gt (len $name) 28 -}}
{{- printf "%s-%s" ($name | trunc 21 | trimSuffix "-") ($name | sha256sum | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* A tag such as 20260101 is read as a float, which would print with an exponent. */}}
{{- define "hexfleet.tag" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end -}}

{{- define "hexfleet.image" -}}
{{ .Values.image.repository }}:{{ include "hexfleet.tag" (.Values.image.tag | default .Chart.AppVersion) }}
{{- end -}}

{{- define "hexfleet.secret" -}}
{{ .Values.credentials.existingSecret | default (include "hexfleet.name" .) }}
{{- end -}}

{{- define "hexfleet.url" -}}
http://{{ include "hexfleet.name" . }}:{{ .Values.service.port }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "hexfleet.selector" -}}
app.kubernetes.io/name: hexfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes (list $ COMPONENT). Not for pods, which a new chart version alone should not restart. */}}
{{- define "hexfleet.labels" -}}
{{- $ := first . -}}
{{ include "hexfleet.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes (list $ NAME_SUFFIX COMPONENT). */}}
{{- define "hexfleet.metadata" -}}
{{- $ := first . -}}
name: {{ include "hexfleet.name" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "hexfleet.labels" (list $ (last .)) | nindent 2 }}
{{- end -}}

{{/* A duration such as 1h30m, in seconds. */}}
{{- define "hexfleet.seconds" -}}
{{- $total := 0 -}}
{{- range regexFindAll "[0-9]+[hms]" . -1 -}}
{{- $unit := get (dict "h" 3600 "m" 60 "s" 1) (regexFind "[hms]" .) -}}
{{- $total = add $total (mul (atoi (regexFind "[0-9]+" .)) $unit) -}}
{{- end -}}
{{- $total -}}
{{- end -}}

{{/* Every pool with runnerDefaults filled in, as JSON. */}}
{{- define "hexfleet.pools" -}}
{{- $pools := dict -}}
{{- range $name, $pool := .Values.runners -}}
{{- if kindIs "map" $pool -}}
{{- $_ := set $pools $name (mergeOverwrite (deepCopy $.Values.runnerDefaults) (deepCopy $pool)) -}}
{{- end -}}
{{- end -}}
{{- toJson $pools -}}
{{- end -}}

{{/* The part of a pod's spec that says where it runs. Takes (list $ COMPONENT_VALUES). */}}
{{- define "hexfleet.placement" -}}
{{- $spec := dict -}}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" -}}
{{- if $value }}{{ $_ := set $spec $key $value }}{{ end -}}
{{- end -}}
{{- with (first .).Values.imagePullSecrets }}{{ $_ := set $spec "imagePullSecrets" . }}{{ end -}}
{{- toYaml $spec -}}
{{- end -}}

{{/* What all the chart's pods have. Takes (list $ COMPONENT_VALUES). */}}
{{- define "hexfleet.pod" -}}
{{- /* A Service named hexfleet would set HEXFLEET_PORT and the like, among hexfleet's own variables. */ -}}
{{- include "hexfleet.placement" . | fromYaml | merge (dict "enableServiceLinks" false) | toYaml -}}
{{- end -}}

{{/* Takes (list $ COMPONENT). Only a preference, so that a small cluster still fits them all. */}}
{{- define "hexfleet.spread" -}}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "hexfleet.selector" $ | nindent 8 }}
  {{- end }}
{{- end -}}

{{- define "hexfleet.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end -}}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "hexfleet.fromSecret" -}}
- name: {{ first . | quote }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ last . | quote }} }
{{- end -}}

{{/* The variables of both coordinators and runners. Takes (list $ COMPONENT). */}}
{{- define "hexfleet.env" -}}
{{- $ := first . -}}
{{- $user := last . -}}
{{- $name := include "hexfleet.name" $ -}}
- { name: HEXFLEET_PATIENCE, value: {{ $.Values.patience | quote }} }
- { name: HOME, value: /tmp }
- { name: TMPDIR, value: /tmp }
{{- with $.Values.nats.external.existingSecret }}
{{ include "hexfleet.fromSecret" (list "HEXFLEET_NATS" . (printf "%s-url" $user)) }}
{{- else }}
{{ include "hexfleet.fromSecret" (list "NATS_PASSWORD" (include "hexfleet.secret" $) (printf "nats-%s-password" $user)) }}
- { name: HEXFLEET_NATS, value: "nats://{{ $user }}:$(NATS_PASSWORD)@{{ $name }}-nats:4222" }
{{- end }}
{{- if $.Values.privateCa.configMap }}
- { name: HEXFLEET_CA, value: /etc/hexfleet/ca/ca.crt }
{{- end }}
{{- with $.Values.proxy }}
{{- if or .url .existingSecret }}
{{- if .existingSecret }}
{{ include "hexfleet.fromSecret" (list "HTTPS_PROXY" .existingSecret "proxy-url") }}
{{- else }}
- { name: HTTPS_PROXY, value: {{ .url | quote }} }
{{- end }}
- { name: HTTP_PROXY, value: "$(HTTPS_PROXY)" }
{{- /* git reads this one in lower case alone. */}}
- { name: http_proxy, value: "$(HTTPS_PROXY)" }
{{- $own := list "localhost" "127.0.0.1" $name ".svc" ".cluster.local" "$(KUBERNETES_SERVICE_HOST)" }}
- { name: NO_PROXY, value: {{ concat $own .noProxy | join "," | quote }} }
{{- end }}
{{- end }}
{{- end -}}

{{- define "hexfleet.mounts" -}}
- { name: tmp, mountPath: /tmp }
{{- if .Values.privateCa.configMap }}
- { name: ca, mountPath: /etc/hexfleet/ca, readOnly: true }
{{- end }}
{{- end -}}

{{- define "hexfleet.volumes" -}}
- { name: tmp, emptyDir: {} }
{{- if .Values.privateCa.configMap }}
- name: ca
  configMap:
    name: {{ .Values.privateCa.configMap | quote }}
    items: [{ key: {{ .Values.privateCa.key | quote }}, path: ca.crt }]
{{- end }}
{{- end -}}

{{- /* The text of each of the team's files, by its path, as JSON. A ConfigMap's key cannot hold a path, so it is the path's hash. */ -}}
{{- define "hexfleet.teamFiles" -}}
{{- $files := dict -}}
{{- with .Values.teamConfig -}}
{{- with .config }}{{ $_ := set $files "config.yaml" . }}{{ end -}}
{{- range $name, $text := .graphs }}{{ $_ := set $files (printf "graphs/%s.yaml" $name) $text }}{{ end -}}
{{- range $path, $text := .harness }}{{ $_ := set $files (printf "harness/%s" $path) $text }}{{ end -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}
