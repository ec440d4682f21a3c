{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $days := 3650 }}
{{- $caName := printf "%s-server-ca" .Release.Name }}
{{- $ca := genCA $caName $days }}
{{- $keptCa := (lookup "v1" "Secret" .Release.Namespace $caName).data }}
{{- with $keptCa }}
{{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- end }}

{{- $hosts := list "localhost" }}
{{- range $shard := until (int .Values.shards) }}
{{- $short := printf "%s-%d" $.Release.Name $shard }}
{{- $long := printf "%s.%s" $short $.Release.Namespace }}
{{- $hosts = concat $hosts (list $short $long (print $long ".svc") (print $long ".svc." $.Values.tls.clusterDomain)) }}
{{- end }}
{{- $digest := sha256sum (print $ca.Cert $hosts) }}

{{- $name := include "qlinear.tlsSecret" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $data := $kept.data }}
{{- if ne $digest (dig "metadata" "annotations" "qlinear/issued-for" "" $kept) }}
{{- $issued := genSignedCert .Release.Name (list "127.0.0.1") $hosts $days $ca }}
{{- $data = dict "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- end }}
---
# No pod mounts it. With it, new shards get a certificate that the clients already trust.
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $caName) }}
data: {{ toJson (dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key)) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{ include "qlinear.metadata" (dict "root" . "name" $name "annotations" (dict "qlinear/issued-for" $digest)) }}
data: {{ toJson $data }}
{{- end }}
