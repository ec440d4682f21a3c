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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-{{ $shard }}
  labels: {{- include "qlinear.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $model.loadSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels: {{- include "qlinear.selector" . | nindent 6 }}
      qlinear/shard: "{{ $shard }}"
  template:
    metadata:
      labels: {{- include "qlinear.labels" . | nindent 8 }}
        qlinear/shard: "{{ $shard }}"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause before SIGTERM, the server's own 20 seconds, and some to spare.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $hub.repository }}
      initContainers:
        - name: download
          image: {{ $hub.image | quote }}
          command: [sh, -ec]
          args:
            - |
              python -m venv /tmp/venv
              /tmp/venv/bin/pip install --quiet huggingface_hub==1.33.0
              /tmp/venv/bin/hf download "$REPOSITORY" --revision "$REVISION" --local-dir "$FOLDER" \
                --include '*.json' --include '*.safetensors' --include "${FILE:-*.gguf}"
          env:
            - {name: HOME, value: /tmp}
            - {name: FOLDER, value: /weights}
            - {name: REPOSITORY, value: {{ $hub.repository | quote }}}
            - {name: REVISION, value: {{ $hub.revision | quote }}}
            - {name: FILE, value: {{ $model.path | quote }}}
            {{- with $hub.tokenSecret }}
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}}
            {{- end }}
          securityContext: {{- include "qlinear.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: scratch, mountPath: /tmp}
      {{- end }}
      containers:
        - name: server
          image: {{ .Values.image | quote }}
          args:
            - {{ include "qlinear.literal" (printf "--model=%s=/weights/%s" $model.name $model.path) }}
            - --shard={{ $shard }}/{{ .Values.shards }}
            - --device={{ .Values.device }}
            - --listen=0.0.0.0:50051
            - --http-listen=0.0.0.0:9400
            - --log-format=json
            - --token-file=/secrets/token/token
            {{- range $flag := list "layers" "quantize" }}
            {{- with get $model $flag }}
            - {{ include "qlinear.literal" (printf "--%s=%s" $flag .) }}
            {{- end }}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- else }}
            - --plaintext
            {{- end }}
            {{- if .Values.tls.requireClientCertificate }}
            - --tls-client-ca=/secrets/tls/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 9400}
          # Over HTTP, because Kubernetes' gRPC probes cannot use TLS.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            failureThreshold: {{ div $model.loadSeconds 5 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          lifecycle:
            preStop: {sleep: {seconds: 10}}  # Until clients have seen the pod leave DNS.
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "qlinear.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: weights, mountPath: /weights, readOnly: true}
            - {name: token, mountPath: /secrets/token, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
      volumes:
        - {{ toJson (merge (dict "name" "weights") ($model.volume | default (dict "emptyDir" dict))) }}
        - {name: token, secret: {secretName: {{ include "qlinear.tokenSecret" . | quote }}}}
        {{- if $hub.repository }}
        - {name: scratch, emptyDir: {}}
        {{- end }}
        {{- if .Values.tls.enabled }}
        - {name: tls, secret: {secretName: {{ include "qlinear.tlsSecret" . | quote }}}}
        {{- end }}
{{- end }}
{{- end }}
