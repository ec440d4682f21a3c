{{- range $shard := until (int .Values.shards) }}
{{- $name := printf "%s-%d" $.Release.Name $shard }}
{{- with $ }}
---
# Headless, so that a client sees every replica.
apiVersion: v1
kind: Service
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $name) }}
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
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $name) }}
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
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $name) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        # Not seconds, because the autoscaler rounds every value up to a thousandth.
        metric: {name: qlinear_queue_wait_microseconds}
        target: {type: AverageValue, averageValue: {{ .Values.autoscaling.queueWaitMicroseconds | int | quote }}}
{{- end }}
{{- end }}
{{- end }}
