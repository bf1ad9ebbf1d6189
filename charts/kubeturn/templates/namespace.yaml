{{- if .Values.standalone }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    {{- include "kubeturn.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
