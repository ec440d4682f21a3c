# Where you pushed the image that the Dockerfile builds. Required.
image: ""
imagePullPolicy: ""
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
  path: ""  # Within the volume or the repository. For a split file, any of its parts.
  # Either any Kubernetes volume source, such as persistentVolumeClaim: {claimName: weights} ...
  volume: {}
  # ... or a download into each pod.
  huggingFace:
    repository: ""
    revision: main  # Name a commit, so that every pod gets the same weights.
    tokenSecret: ""  # With the key "token".
    sizeLimit: 200Gi  # Of the node's disk.
    env: []  # Such as HTTPS_PROXY, or HF_ENDPOINT for a mirror.
    resources:
      requests: {cpu: 250m, memory: 512Mi}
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
  scrapers:  # Those too, and a Prometheus in the namespace "monitoring".
    - podSelector: {}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}

# The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}

# Needs the custom metric qlinear_queue_wait_microseconds: see docs/kubernetes.md.
autoscaling:
  enabled: false
  maxReplicas: 4
  queueWaitMicroseconds: 200

# A GPU to spare lets a rollout keep its capacity. Without one, swap these two numbers.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
# With shards: by how much one may take longer to load than another. See docs/kubernetes.md.
minReadySeconds: 0

# For every object, and for the pods too.
labels: {}
annotations: {}

podLabels: {}
podAnnotations: {}
serviceAccountName: ""
automountServiceAccountToken: false
priorityClassName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # Without a labelSelector, one spreads each shard's replicas.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532  # safetensors saves files that only their owner can read.
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env: []
extraVolumes: []
extraVolumeMounts: []

# Containers beside the server, which reach it over shared memory. They can mount the volumes
# "weights", "token" and "ca", and the network policy opens their ports to the clients.
sidecars: []
