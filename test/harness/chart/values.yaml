# The chart as the end-to-end tests run it. `make generate` renders it into rendered.yaml, so that they need no helm.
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
