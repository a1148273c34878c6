{{- /* The API, from outside the cluster. */ -}}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "an Ingress needs a host name; set ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hexfleet.metadata" (list $ "" "coordinator") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "hexfleet.name" $ }}
                port: { name: http }
{{- end }}
{{- end }}
