kind: PersistentVolume
metadata:
  name: first-zone
  annotations: {check.volume-manager.io/labels: topology.kubernetes.io/zone=north-1}
spec:
  csi: {driver: disk.acme.example, volumeHandle: r1/7}
---
kind: PersistentVolume
metadata:
  name: second-zone
  annotations: {check.volume-manager.io/labels: topology.kubernetes.io/zone=north-2}
spec:
  csi: {driver: disk.acme.example, volumeHandle: r2/7}
---
kind: PersistentVolume
metadata:
  name: missing
  annotations: {check.volume-manager.io/error: not_found}
spec:
  csi: {driver: disk.acme.example, volumeHandle: r9/7}
