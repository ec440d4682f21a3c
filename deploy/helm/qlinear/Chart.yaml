apiVersion: v2
name: qlinear
description: A gRPC server for quantized linear layers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
