# The values with which the end-to-end tests run the chart. `make generate` renders them into rendered.yaml, so that the
# tests do not need helm.
providers:
  aws:
    enabled: true
    config: {regions: [us-west-2], endpoint: EC2_URL}
  gce:
    enabled: true
    config: {project: shop-beta, region: europe-west1, endpoint: GCE_URL}
  csi-addons:
    enabled: true
    config: {namespaces: [storage]}
controllers: {snapshot: true, pv-tag: true}
