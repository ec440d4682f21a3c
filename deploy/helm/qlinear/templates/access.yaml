{{- if not .Values.tokenSecret }}
{{- $name := include "qlinear.tokenSecret" . }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $earlier | quote }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "qlinear.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with an empty list of peers would admit everyone.
  ingress:
    {{- range $port, $peers := dict "grpc" .Values.networkPolicy.clients "http" .Values.networkPolicy.scrapers }}
    {{- if $peers }}
    - {from: {{ toJson $peers }}, ports: [{port: {{ $port }}}]}
    {{- end }}
    {{- end }}
{{- end }}
