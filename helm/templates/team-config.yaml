{{- /* The team's config, which each coordinator loads at its start. */ -}}
{{- with include "hexfleet.teamFiles" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hexfleet.metadata" (list $ "-team-config" "coordinator") | nindent 2 }}
data:
  {{- range $path, $text := . }}
  {{ sha256sum $path | quote }}: {{ toJson $text }}
  {{- end }}
{{- end }}
