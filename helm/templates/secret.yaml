{{- /* The generated credentials. Each is made once, and read back from the cluster after that. */ -}}
{{- if not .Values.credentials.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "hexfleet.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hexfleet.metadata" (list . "" "credentials") | nindent 2 }}
  annotations:
    # NATS's volumes outlive an uninstall, and only secrets-key opens the personal secrets on them.
    helm.sh/resource-policy: keep
type: Opaque
data:
  {{- range list "admin-token" "secrets-key" "nats-coordinator-password" "nats-runner-password" "nats-route-password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
