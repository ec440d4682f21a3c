{{- define "qlinear.selector" -}}
app.kubernetes.io/name: qlinear
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root, a name, and optionally more labels and annotations. The chart's own labels win. */}}
{{- define "qlinear.metadata" -}}
{{- $labels := include "qlinear.selector" .root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- $metadata := dict "labels" (merge $labels (.labels | default dict) .root.Values.labels) }}
{{- with .name }}{{ $_ := set $metadata "name" . }}{{ end }}
{{- with merge dict (.annotations | default dict) .root.Values.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- toJson $metadata }}
{{- end }}

{{- define "qlinear.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-token" .Release.Name) }}
{{- end }}

{{- define "qlinear.tlsSecret" -}}
{{ .Values.tls.secret | default (printf "%s-server-tls" .Release.Name) }}
{{- end }}

{{/* Kubernetes would expand $(NAME) in an argument, and turn $$ into $. */}}
{{- define "qlinear.literal" -}}
{{ . | replace "$" "$$" | quote }}
{{- end }}
