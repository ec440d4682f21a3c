{{- range $shard := until (int .Values.shards) }}
{{- $name := printf "%s-%d" $.Release.Name $shard }}
{{- with $ }}
---
# Headless, so that a client sees every replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "qlinear.selector" . | nindent 4 }}
    qlinear/shard: "{{ $shard }}"
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 9400}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "qlinear.selector" . | nindent 6 }}
      qlinear/shard: "{{ $shard }}"
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: qlinear_queue_wait_seconds}
        target: {type: AverageValue, averageValue: {{ .Values.autoscaling.queueWait | quote }}}
{{- end }}
{{- end }}
{{- end }}
