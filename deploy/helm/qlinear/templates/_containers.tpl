{{/* What the server and the download have in common. */}}
{{- define "qlinear.container" -}}
image: {{ .Values.image | quote }}
{{- with .Values.imagePullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "qlinear.download" -}}
{{- $hub := .Values.model.huggingFace -}}
name: download
{{ include "qlinear.container" . }}
command: [/opt/download/bin/python, /opt/download/download.py]
args:
  - --into=/weights
  - --size-limit={{ $hub.sizeLimit }}
  - {{ include "qlinear.literal" (print "--path=" .Values.model.path) }}
  - {{ include "qlinear.literal" (print "--revision=" $hub.revision) }}
  - {{ include "qlinear.literal" $hub.repository }}
env:
  - {name: HF_HOME, value: /weights/.cache}
  {{- with $hub.tokenSecret }}
  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}}
  {{- end }}
  {{- range $hub.env }}
  - {{ toJson . }}
  {{- end }}
resources: {{ toJson $hub.resources }}
volumeMounts:
  - {name: weights, mountPath: /weights}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes the root and the shard. */}}
{{- define "qlinear.server" -}}
{{- $values := .root.Values }}
{{- $model := $values.model -}}
name: server
{{ include "qlinear.container" .root }}
args:
  - {{ include "qlinear.literal" (printf "--model=%s=/weights/%s" $model.name $model.path) }}
  - --shard={{ .shard }}/{{ $values.shards }}
  - --device={{ $values.device }}
  - --listen=0.0.0.0:50051
  - --http-listen=0.0.0.0:9400
  - --log-format=json
  - --token-file=/secrets/token/token
  {{- range $flag := list "layers" "quantize" }}
  {{- with get $model $flag }}
  - {{ include "qlinear.literal" (printf "--%s=%s" $flag .) }}
  {{- end }}
  {{- end }}
  {{- if $values.tls.enabled }}
  - --tls-cert=/secrets/tls/tls.crt
  - --tls-key=/secrets/tls/tls.key
  {{- else }}
  - --plaintext
  {{- end }}
  {{- if $values.tls.requireClientCertificate }}
  - --tls-client-ca=/secrets/tls/ca.crt
  {{- end }}
  {{- range $values.extraArgs }}
  - {{ quote . }}
  {{- end }}
env: {{ toJson $values.env }}
ports:
  - {name: grpc, containerPort: 50051}
  - {name: http, containerPort: 9400}
# Over HTTP, because Kubernetes' gRPC probes cannot use TLS.
startupProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: {{ div $model.loadSeconds 5 }}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 3
  terminationGracePeriodSeconds: 1  # A server that fails it has no calls to finish.
lifecycle:
  preStop: {sleep: {seconds: 10}}  # Until clients have seen the pod leave DNS.
resources: {{ toJson $values.resources }}
volumeMounts:
  - {name: weights, mountPath: /weights, readOnly: true}
  - {name: token, mountPath: /secrets/token, readOnly: true}
  {{- if $values.tls.enabled }}
  - {name: tls, mountPath: /secrets/tls, readOnly: true}
  {{- end }}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
