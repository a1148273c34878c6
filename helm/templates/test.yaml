{{- /* `helm test`. Its pod stays until the next test, so that --logs finds it. */ -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "hexfleet.metadata" (list . "-test" "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "hexfleet.pod" (list . (pick .Values.coordinator "nodeSelector" "tolerations")) | nindent 2 }}
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  containers:
    - name: test
      image: {{ include "hexfleet.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - sh
        - -c
        - |
          {{- .Files.Get "files/test.sh" | trim | nindent 10 }}
      env:
        - { name: HOME, value: /tmp }
        - { name: HEXFLEET_SERVER, value: {{ include "hexfleet.url" . | quote }} }
        {{- include "hexfleet.fromSecret" (list "HEXFLEET_TOKEN" (include "hexfleet.secret" .) "admin-token") | nindent 8 }}
        - { name: SANDBOX_IMAGE, value: {{ .Values.test.image | quote }} }
        - { name: TIMEOUT_SECONDS, value: {{ include "hexfleet.seconds" .Values.test.timeout | quote }} }
      resources:
        requests: { cpu: 10m, memory: 64Mi }
      securityContext:
        {{- include "hexfleet.confined" . | nindent 8 }}
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: tmp, emptyDir: {} }
