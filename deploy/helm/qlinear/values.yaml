# Where you pushed the image that the Dockerfile builds. Required.
image: ""
imagePullSecrets: []

# Each pod drives one GPU, so the release takes shards × replicas of them.
shards: 1
replicas: 1
device: cuda
resources:
  requests: {cpu: 4, memory: 8Gi}
  limits: {nvidia.com/gpu: 1}

model:
  name: model
  layers: ""
  quantize: ""
  # Either any Kubernetes volume source, such as persistentVolumeClaim: {claimName: weights} ...
  volume: {}
  path: ""  # Within that volume.
  # ... or a download into each pod.
  huggingFace:
    repository: ""
    revision: main  # Name a commit, so that every pod gets the same weights.
    tokenSecret: ""  # With the key "token".
    image: python:3.12.11-slim-bookworm
  loadSeconds: 1800  # A pod that is not ready by then restarts.
extraArgs: []

# A Secret with the key "token". Without one, the chart makes one, and keeps it across upgrades.
tokenSecret: ""
tls:
  enabled: true  # Turn it off only where the network encrypts, as a service mesh does.
  secret: ""  # Of type kubernetes.io/tls. Without one, the chart makes one, and keeps its CA.
  clusterDomain: cluster.local
  requireClientCertificate: false  # From the CA in its "ca.crt".

networkPolicy:
  enabled: true
  clients: [{podSelector: {}}]  # The pods of this namespace.
  scrapers: [{namespaceSelector: {}}]  # Those of any namespace.

# The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}

# Needs the custom metric qlinear_queue_wait_seconds: see docs/kubernetes.md.
autoscaling:
  enabled: false
  maxReplicas: 4
  queueWait: 200u

# A GPU to spare lets a rollout keep its capacity. Without one, swap these two numbers.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
