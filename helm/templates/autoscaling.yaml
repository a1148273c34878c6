{{- /* Scaling on queue depth, by KEDA. */ -}}
{{- $name := include "hexfleet.name" . }}
{{- /* The labels that a ServiceMonitor adds, which keep other fleets out of the sum. */}}
{{- $own := printf "{namespace=%q,service=%q}" .Release.Namespace $name }}
{{- $demand := printf "max(hexfleet_runs_waiting%[1]s) - max(hexfleet_runs_held%[1]s) + max(hexfleet_slots_busy%[1]s)" $own }}
{{- range $poolName, $pool := include "hexfleet.pools" . | fromJson }}
{{- with $pool.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail (printf "runners.%s.autoscaling has minReplicas above maxReplicas; raise maxReplicas" $poolName) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "hexfleet.metadata" (list $ (printf "-runner-%s" $poolName) "runner") | nindent 2 }}
spec:
  scaleTargetRef:
    kind: {{ ternary "StatefulSet" "Deployment" (eq $pool.executor "docker") }}
    name: {{ $name }}-runner-{{ $poolName }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  # This covers only the last step, to none. The window below covers the others.
  cooldownPeriod: {{ include "hexfleet.seconds" .scaleDownAfter }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ include "hexfleet.seconds" .scaleDownAfter | min 3600 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required (printf "runners.%s.autoscaling needs `prometheus`: give the URL of one that scrapes the coordinators" $poolName) .prometheus | quote }}
        query: {{ .query | default $demand | quote }}
        threshold: {{ $pool.slots | quote }}
        # A gap in the metrics is not an empty queue.
        ignoreNullValues: "false"
        {{- with .authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with .authentication }}
      authenticationRef: { name: {{ quote . }} }
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
