# One image for each binary, chosen with --target. The build context is the dist/ directory from `make dist`.
FROM scratch AS base
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
USER 65532:65532

FROM base AS volume-controller-manager
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-controller-manager /
ENTRYPOINT ["/volume-controller-manager"]

FROM base AS volume-provider-aws
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-provider-aws /
ENTRYPOINT ["/volume-provider-aws"]

FROM base AS volume-provider-gce
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-provider-gce /
ENTRYPOINT ["/volume-provider-gce"]

FROM base AS volume-provider-azure
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-provider-azure /
ENTRYPOINT ["/volume-provider-azure"]

FROM base AS volume-provider-openstack
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-provider-openstack /
ENTRYPOINT ["/volume-provider-openstack"]

FROM base AS volume-provider-csi-addons
ARG TARGETARCH
COPY linux_${TARGETARCH}/volume-provider-csi-addons /
ENTRYPOINT ["/volume-provider-csi-addons"]
