# Small enough for a node of two cores. A server still uses every core that is free.
device: cpu
resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {nvidia.com/gpu: 0}
