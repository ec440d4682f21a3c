{{- define "qlinear.selector" -}}
app.kubernetes.io/name: qlinear
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "qlinear.labels" -}}
{{ include "qlinear.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "qlinear.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-token" .Release.Name) }}
{{- end }}

{{- define "qlinear.tlsSecret" -}}
{{ .Values.tls.secret | default (printf "%s-server-tls" .Release.Name) }}
{{- end }}

{{- define "qlinear.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Kubernetes would expand $(NAME) in an argument, and turn $$ into $. */}}
{{- define "qlinear.literal" -}}
{{ . | replace "$" "$$" | quote }}
{{- end }}
