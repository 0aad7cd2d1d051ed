apiVersion: v1
kind: Namespace
metadata:
  name: volume-manager
  labels:
    pod-security.kubernetes.io/enforce: restricted
