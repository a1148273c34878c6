{{- /* Who may reach the fleet's pods, and what attempts may reach. */ -}}
{{- define "hexfleet.peer" -}}
podSelector:
  matchLabels:
    {{- include "hexfleet.selector" . | nindent 4 }}
{{- end }}

{{- /* This release's attempt pods. Takes (list $ MORE_LABELS). */ -}}
{{- define "hexfleet.attempts" -}}
podSelector:
  matchLabels:
    {{- dict "app.kubernetes.io/managed-by" "hexfleet" "app.kubernetes.io/instance" (first .).Release.Name | merge (dict) (last .) | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $closed := include "hexfleet.attempts" (list . (dict "hexfleet/network" "closed")) }}
{{- $proxies := include "hexfleet.attempts" (list . (dict "hexfleet/role" "proxy")) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-coordinator" "coordinator") | nindent 2 }}
spec:
  {{- include "hexfleet.peer" (list . "coordinator") | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ protocol: TCP, port: 7420 }]
      {{- with .Values.networkPolicy.apiFrom }}
      from:
        - {{ include "hexfleet.peer" (list $ "runner") | indent 10 | trim }}
        - {{ include "hexfleet.peer" (list $ "test") | indent 10 | trim }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
# A runner only dials out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-runner" "runner") | nindent 2 }}
spec:
  {{- include "hexfleet.peer" (list . "runner") | nindent 2 }}
  policyTypes: [Ingress]
{{- if not .Values.nats.external.existingSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-nats" "nats") | nindent 2 }}
spec:
  {{- include "hexfleet.peer" (list . "nats") | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ protocol: TCP, port: 4222 }]
      from:
        - {{ include "hexfleet.peer" (list . "coordinator") | indent 10 | trim }}
        - {{ include "hexfleet.peer" (list . "runner") | indent 10 | trim }}
    - ports: [{ protocol: TCP, port: 6222 }]
      from:
        - {{ include "hexfleet.peer" (list . "nats") | indent 10 | trim }}
{{- end }}
---
# Nothing in and nothing out, but for what the next three add.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-attempts" "attempt") | nindent 2 }}
spec:
  {{- include "hexfleet.attempts" (list . dict) | nindent 2 }}
  policyTypes: [Ingress, Egress]
---
# Not even DNS, which could carry data out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-attempts-closed" "attempt") | nindent 2 }}
spec:
  {{- $closed | nindent 2 }}
  policyTypes: [Egress]
  egress:
    - ports: [{ protocol: TCP, port: 31280 }]
      to:
        - {{ $proxies | indent 10 | trim }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-attempts-proxy" "attempt") | nindent 2 }}
spec:
  {{- $proxies | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ protocol: TCP, port: 31280 }]
      from:
        - {{ $closed | indent 10 | trim }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hexfleet.metadata" (list . "-attempts-open" "attempt") | nindent 2 }}
spec:
  {{- include "hexfleet.attempts" (list . (dict "hexfleet/network" "open")) | nindent 2 }}
  policyTypes: [Egress]
  {{- /* A rule with an empty `to` would allow every address, so an empty list gives no rule. */}}
  {{- with .Values.networkPolicy.attempts }}
  {{- if or .dns .internet .extraEgress }}
  egress:
    {{- with .dns }}
    - ports: [{ protocol: UDP, port: 53 }, { protocol: TCP, port: 53 }]
      to:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- range .internet }}
    - to: [{ ipBlock: {{ toJson . }} }]
    {{- end }}
    {{- with .extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
