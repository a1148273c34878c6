{{- /* Draining nodes takes one coordinator, one NATS node and one runner of each pool at a time. */ -}}
{{- if .Values.disruptionBudgets.enabled }}
{{- $budgets := dict "-coordinator" (include "hexfleet.selector" (list . "coordinator") | fromYaml) }}
{{- if not .Values.nats.external.existingSecret }}
{{- $_ := set $budgets "-nats" (include "hexfleet.selector" (list . "nats") | fromYaml) }}
{{- end }}
{{- range include "hexfleet.pools" . | fromJson | keys }}
{{- $_ := set $budgets (printf "-runner-%s" .) (include "hexfleet.selector" (list $ "runner") | fromYaml | merge (dict "hexfleet/pool" .)) }}
{{- end }}
{{- range $suffix, $selector := $budgets }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hexfleet.metadata" (list $ $suffix (get $selector "app.kubernetes.io/component")) | nindent 2 }}
spec:
  maxUnavailable: 1
  # A pod that does not work should not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
{{- end }}
---
# An evicted attempt is lost. So a drain waits until it ends, or until its runner has handed it on.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hexfleet.metadata" (list . "-attempts" "attempt") | nindent 2 }}
spec:
  minAvailable: 1000000
  selector:
    matchLabels:
      {{- include "hexfleet.selector" (list . "attempt") | nindent 6 }}
{{- end }}
