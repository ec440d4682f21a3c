{{- $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ include "qlinear.metadata" (dict "root" . "name" .Release.Name "labels" $labels) }}
spec:
  # One job for all shards, which the alert for a missing one counts on.
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{- include "qlinear.selector" . | nindent 6 }}
  endpoints:
    - {port: http, interval: 15s}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "qlinear.metadata" (dict "root" . "name" .Release.Name "labels" $labels) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{- $labels = merge (dict "grafana_dashboard" "1") $labels }}
metadata: {{ include "qlinear.metadata" (dict "root" . "name" (print .Release.Name "-dashboard") "labels" $labels) }}
data:
  qlinear.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
