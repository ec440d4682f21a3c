device: cpu
resources:
  limits: {nvidia.com/gpu: 0}
