{{- /* What the Kubernetes executor may do, all of it in this namespace. */ -}}
{{- $executors := list }}
{{- range include "hexfleet.pools" . | fromJson }}{{ $executors = append $executors .executor }}{{ end }}
{{- if has "kubernetes" $executors }}
{{- $name := printf "%s-runner" (include "hexfleet.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hexfleet.metadata" (list . "-runner" "runner") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hexfleet.metadata" (list . "-runner" "runner") | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hexfleet.metadata" (list . "-runner" "runner") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
