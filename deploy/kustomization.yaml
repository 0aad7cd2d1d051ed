# Everything for a new cluster. To uninstall, or where the CRDs of csi-addons are installed, use manifests/ alone:
# deleting a CRD deletes every user's CronJobs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- crds/csiaddons.openshift.io_csiaddonsnodes.yaml
- crds/csiaddons.openshift.io_encryptionkeyrotationcronjobs.yaml
- crds/csiaddons.openshift.io_encryptionkeyrotationjobs.yaml
- crds/csiaddons.openshift.io_reclaimspacecronjobs.yaml
- crds/csiaddons.openshift.io_reclaimspacejobs.yaml
- manifests
