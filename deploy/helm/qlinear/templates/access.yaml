{{- if not .Values.tokenSecret }}
{{- $name := include "qlinear.tokenSecret" . }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $name) }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $earlier | quote }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "qlinear.metadata" (dict "root" . "name" .Release.Name) }}
spec:
  podSelector:
    matchLabels: {{- include "qlinear.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with an empty list of peers would admit everyone.
  ingress:
    {{- $ports := list (dict "port" 50051) }}
    {{- range .Values.sidecars }}
    {{- range .ports }}
    {{- $ports = append $ports (dict "port" .containerPort "protocol" (.protocol | default "TCP")) }}
    {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.clients }}
    - {from: {{ toJson . }}, ports: {{ toJson $ports }}}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - {from: {{ toJson . }}, ports: [{port: 9400}]}
    {{- end }}
{{- end }}
