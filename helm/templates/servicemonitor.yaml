{{- /* Has the Prometheus operator scrape every coordinator. */ -}}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "hexfleet.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "hexfleet.labels" (list $ "coordinator") | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "hexfleet.selector" (list $ "coordinator") | nindent 6 }}
  endpoints:
    - { port: http, path: /metrics, interval: {{ .interval }} }
{{- end }}
{{- end }}
