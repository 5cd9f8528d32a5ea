apiVersion: v2
name: nodeplug
description: Gives a Linux host's devices to Kubernetes pods
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.26.0-0"
