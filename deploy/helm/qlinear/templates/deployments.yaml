{{- $model := .Values.model }}
{{- $hub := $model.huggingFace }}
{{- if eq (empty $model.volume) (empty $hub.repository) }}
{{- fail "set either model.volume or model.huggingFace.repository" }}
{{- end }}
{{- if and .Values.tls.requireClientCertificate (not .Values.tls.secret) }}
{{- fail "tls.requireClientCertificate needs tls.secret" }}
{{- end }}
{{- if and .Values.tls.secret (not .Values.tls.enabled) }}
{{- fail "tls.secret needs tls.enabled" }}
{{- end }}
{{- range $shard := until (int .Values.shards) }}
{{- with $ }}
{{- $selector := set (include "qlinear.selector" . | fromYaml) "qlinear/shard" (toString $shard) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "qlinear.metadata" (dict "root" . "name" (printf "%s-%d" .Release.Name $shard)) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  progressDeadlineSeconds: {{ add $model.loadSeconds .Values.minReadySeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    {{- $labels := merge dict $selector .Values.podLabels }}
    metadata: {{ include "qlinear.metadata" (dict "root" . "labels" $labels "annotations" .Values.podAnnotations) }}
    spec:
      automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
      enableServiceLinks: false
      # The pause before SIGTERM, the server's own 20 seconds, and some to spare.
      terminationGracePeriodSeconds: 40
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ hasKey . "labelSelector" | ternary . (merge (dict "labelSelector" (dict "matchLabels" $selector)) .) | toJson }}
        {{- end }}
      {{- end }}
      {{- if $hub.repository }}
      initContainers:
        - {{ include "qlinear.download" . | indent 10 | trim }}
      {{- end }}
      containers:
        - {{ include "qlinear.server" (dict "root" . "shard" $shard) | indent 10 | trim }}
        {{- range .Values.sidecars }}
        - {{ merge (deepCopy .) (hasKey . "securityContext" | ternary dict (pick $.Values "securityContext")) | toJson }}
        {{- end }}
      volumes:
        - {{ merge (dict "name" "weights") ($model.volume | default (dict "emptyDir" (pick $hub "sizeLimit"))) | toJson }}
        - {name: token, secret: {secretName: {{ include "qlinear.tokenSecret" . | quote }}}}
        {{- if .Values.tls.enabled }}
        {{- $secret := include "qlinear.tlsSecret" . | quote }}
        - {name: tls, secret: {secretName: {{ $secret }}}}
        - {name: ca, secret: {secretName: {{ $secret }}, items: [{key: ca.crt, path: ca.crt}], optional: true}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
