# Everything is built with Go's default flags, so that the product, the control plane, the tests, the linters and a
# plain `go build` or `go test` all share one build cache.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/volume-controller-manager
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" {print $$2}' test/controlplane/go.mod)
CONTROL_PLANE := $(CACHE)/control-plane-$(KUBE_VERSION)-$(shell cat test/controlplane/go.mod test/controlplane/main.go | cksum | cut -d' ' -f1)
SNAPSHOT_CONTROLLER := $(CACHE)/snapshot-controller-$(shell cksum < test/snapshotter/go.mod | cut -d' ' -f1)/snapshot-controller
TOOL := go tool -modfile=test/tools/go.mod

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64
# Where the archives will be published. The krew manifest names it.
DIST_URL ?= https://github.com/volumecontrollermanager/volume-controller-manager/releases/download/$(VERSION)
CA_CERTIFICATES ?= /etc/ssl/certs/ca-certificates.crt
IMAGE_BUILDER ?= docker
# The build context of the images. They are built for each linux_ARCH directory in it.
IMAGE_CONTEXT ?= dist
IMAGE_TAG ?= $(shell awk '$$1 == "appVersion:" {print $$2}' deploy/chart/Chart.yaml)
RENDER := helm template volume-controller-manager deploy/chart --namespace volume-manager --set crds.enabled=false
# go.mod names the oldest k8s.io release that we support. check-newer-k8s also compiles on this one.
NEWER_K8S := v0.37.2
# The commit of the latest release, which check-api compares with and test-upgrade starts from.
RELEASED := 6f7316d
RELEASED_SOURCE := $(CACHE)/released-$(RELEASED)-$(shell cksum < go.mod | cut -d' ' -f1)
# The packages whose exported API every later release keeps.
PUBLIC := config plugin-sdk plugin-sdk/batch plugin-sdk/conformance plugin-sdk/host plugin-sdk/providertest \
	controllers/apis controllers/ccm controllers/decision controllers/gc controllers/labelfilter controllers/manager

.PHONY: help build demo playground test test-race control-plane snapshot-controller bench soak fuzz dist images test-release \
	test-upgrade lint generate check-generated check-api check-newer-k8s clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

build: ## Put every binary in bin/, or those in BINARIES
	@test -d bin || echo "Building the manager and the providers. With a cold Go cache, the cloud and Kubernetes libraries take minutes." >&2
	go build -o bin/ $(addprefix ./cmd/,$(or $(BINARIES),...))

# The demo compiles only the cloud SDKs that it runs.
demo playground: export BINARIES = volume-controller-manager volume-provider-aws volume-provider-gce volume-provider-csi-addons

demo: build control-plane snapshot-controller ## Run the demo on a real control plane, on loopback
	@go run ./test/demo

playground: build control-plane snapshot-controller ## Keep the demo's cluster up, and print its KUBECONFIG
	@go run ./test/demo -playground

# One test tidies a vendor's module offline. That needs the go.mod files of the whole graph, which a build leaves out.
test: build control-plane snapshot-controller ## Run all tests, or those in PACKAGES; TESTFLAGS goes to `go test`
	@go mod graph > /dev/null
	go test -count=1 -timeout 40m $(TESTFLAGS) $(or $(PACKAGES),./...)

# `make lint` runs go vet, which would otherwise analyse every dependency again here.
test-race: build control-plane ## Run all tests except test/e2e under the race detector
	go test -race -vet=off -count=1 -timeout 40m $(TESTFLAGS) $$(go list ./... | grep -v '/test/e2e$$')

control-plane: $(if $(KUBEBUILDER_ASSETS),,$(CONTROL_PLANE)/etcd) ## Build etcd and Kubernetes once, and print their directory
	@$(if $(filter control-plane,$(MAKECMDGOALS)),echo $(or $(KUBEBUILDER_ASSETS),$(CONTROL_PLANE)),:)

$(CONTROL_PLANE)/etcd:
	@echo "Building etcd and Kubernetes $(KUBE_VERSION) from source, once, into $(CONTROL_PLANE). This takes minutes, and prints nothing meanwhile." >&2
	@mkdir -p "$(CONTROL_PLANE)"
	@go build -C test/controlplane -o "$(CONTROL_PLANE)/controlplane" -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=$(KUBE_VERSION)" .
	@for name in kube-apiserver kube-scheduler kube-controller-manager etcd; do ln -sf controlplane "$(CONTROL_PLANE)/$$name"; done

snapshot-controller: $(SNAPSHOT_CONTROLLER) ## Build Kubernetes' snapshot controller once, and print its path
	@$(if $(filter snapshot-controller,$(MAKECMDGOALS)),echo $<,:)

$(SNAPSHOT_CONTROLLER):
	@go build -C test/snapshotter -o "$@" -ldflags '-s -w' github.com/kubernetes-csi/external-snapshotter/v8/cmd/snapshot-controller

bench: build control-plane ## Measure time, requests and memory against a minimal client; BENCHFLAGS="--sizes 1000 --runs 1" is quick
	@go run ./test/bench $(BENCHFLAGS)

soak: build control-plane snapshot-controller ## Run everything with injected faults and the race detector; SOAKFLAGS="-duration 30m -seed 7"
	go test -count=1 -timeout 0 -tags soak -v ./test/soak $(SOAKFLAGS)

fuzz: ## Fuzz each parser for FUZZTIME (30s)
	@git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),30s) -fuzzminimizetime 2s "./$$(dirname "$$file")" || exit 1; done

# kubectl-volumes is a copy, because krew refuses an archive that has a symbolic or a hard link.
dist: ## Put static, stripped archives for PLATFORMS in dist/, with checksums and a krew manifest
	rm -rf dist
	@for platform in $(PLATFORMS); do os=$${platform%/*} arch=$${platform#*/}; echo "Building $$platform"; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -buildvcs=auto -ldflags '-s -w' -o dist/$${os}_$$arch/ ./cmd/... && \
		cp LICENSE deploy/kubectl/kubectl_complete-volumes dist/$${os}_$$arch/ && \
		cp dist/$${os}_$$arch/volume-controller-manager dist/$${os}_$$arch/kubectl-volumes && \
		(cd dist/$${os}_$$arch && tar -czf ../volume-controller-manager_$(VERSION)_$${os}_$$arch.tar.gz *) || exit 1; done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS
	deploy/kubectl/krew-manifest.sh '$(VERSION)' '$(DIST_URL)' < dist/SHA256SUMS > dist/volumes.yaml

# buildah adds to an existing manifest list, so an earlier list or image of the same name is removed first.
images: ## Build the multi-architecture images from dist/, with IMAGE_BUILDER (docker or buildah), IMAGE_PREFIX and IMAGE_TAG; PUSH=1 pushes them
	@set -e; platforms=$$(ls "$(IMAGE_CONTEXT)" | sed -n 's|^linux_|linux/|p'); \
	test -n "$$platforms" || { echo "$(IMAGE_CONTEXT) has no Linux binaries. Run make dist first." >&2; exit 1; }; \
	cp $(CA_CERTIFICATES) "$(IMAGE_CONTEXT)/ca-certificates.crt"; \
	for name in $$(awk '$$1 == "FROM" && $$2 == "base" {print $$4}' deploy/Dockerfile); do \
		image=$(if $(IMAGE_PREFIX),$(IMAGE_PREFIX)/)$$name:$(IMAGE_TAG); \
		$(if $(findstring buildah,$(IMAGE_BUILDER)),$(BUILDAH_IMAGE),$(BUILDX_IMAGE)); \
	done

BUILD_FLAGS = --file deploy/Dockerfile --target $$name "$(IMAGE_CONTEXT)"
BUILDX_IMAGE = $(IMAGE_BUILDER) buildx build --platform $$(echo $$platforms | tr ' ' ,) --tag $$image \
	$(if $(PUSH),--push,--load) $(BUILD_FLAGS)
BUILDAH_IMAGE = $(IMAGE_BUILDER) manifest rm $$image > /dev/null 2>&1 || $(IMAGE_BUILDER) rmi $$image > /dev/null 2>&1 || true; \
	for platform in $$platforms; do $(IMAGE_BUILDER) build --platform $$platform --manifest $$image $(BUILD_FLAGS); done \
	$(if $(PUSH),; $(IMAGE_BUILDER) manifest push --all $$image docker://$$image)

test-release: build control-plane ## Smoke-test an archive, the images and `go install` (needs root and buildah)
	$(MAKE) dist PLATFORMS=linux/$(shell go env GOARCH)
	go test -count=1 -tags release ./test/release

test-upgrade: build control-plane $(RELEASED_SOURCE) ## Start today's manager where the one of the commit RELEASED has run
	go build -C "$(RELEASED_SOURCE)" -buildvcs=false -o bin/ ./cmd/...
	RELEASED_SOURCE="$(RELEASED_SOURCE)" go test -count=1 -tags upgrade ./test/upgrade

lint: ## Run go vet, golangci-lint, buf, helm lint and shellcheck (.ci/run installs them)
	go vet -tags soak,release,upgrade ./...
	golangci-lint run --timeout 20m
	buf lint
	helm lint --strict --quiet deploy/chart
	shellcheck .ci/* deploy/kubectl/*

generate: ## Regenerate the generated files (needs buf and helm)
	buf generate
	$(TOOL) controller-gen object paths=./controllers/apis
	$(TOOL) controller-gen crd paths=./controllers/apis/internal/crds/... output:crd:dir=deploy/crds
	$(TOOL) controller-gen crd paths=./controllers/internal/policy/v1alpha1 output:crd:dir=deploy/crds
	rm -f deploy/chart/files/crds/*.yaml
	cp deploy/crds/*.yaml deploy/chart/files/crds/
	kept=$$(grep -v '^- crds/' deploy/kustomization.yaml); \
		{ echo "$$kept"; LC_ALL=C ls deploy/crds | sed 's|^|- crds/|'; } > deploy/kustomization.yaml
	go run ./test/schemagen
	{ echo '# Generated from deploy/chart by `make generate`.'; $(RENDER); } | grep -v '^ *$$' > deploy/manifests/manager.yaml
	{ echo '# Generated from deploy/chart by `make generate`.'; $(RENDER) --values test/harness/chart/values.yaml; } | grep -v '^ *$$' > test/harness/chart/rendered.yaml
	go run ./test/docgen

check-generated: generate ## Fail if a generated file, go.mod or go.sum is stale
	go mod tidy -diff
	@test -z "$$(git status --porcelain)" || { git status --short; echo "Run make generate, and commit the result." >&2; exit 1; }

# The released source is compiled with its own k8s.io modules, which takes minutes on the first run. Its other modules
# are raised to the versions in today's go.mod, so that it shares compiled packages with our other builds.
$(RELEASED_SOURCE):
	@git cat-file -e '$(RELEASED)^{commit}' 2>/dev/null || { \
		echo "The released commit $(RELEASED) is not in this clone. Fetch the full history: git fetch --unshallow" >&2; \
		exit 1; }
	@set -e; mkdir -p "$(CACHE)"; tmp=$$(mktemp -d "$@.XXXXXX"); trap 'rm -rf "$$tmp"' EXIT; \
	git archive --prefix=released/ --output="$$tmp/released.tar" $(RELEASED); \
	tar -xf "$$tmp/released.tar" -C "$$tmp"; \
	sed -n '/k8s\.io\//d; /^require (/,/^)/p' go.mod >> "$$tmp/released/go.mod"; \
	go list -C "$$tmp/released" -mod=mod -deps ./cmd/... ./controllers/... ./plugin-sdk/... > /dev/null; \
	mv "$$tmp/released" "$@"

check-api: $(RELEASED_SOURCE) ## Fail if the protocol or the exported Go API is incompatible with the commit RELEASED
	buf breaking plugin-sdk/proto --against "$(RELEASED_SOURCE)/plugin-sdk/proto"
	@set -e; tmp=$$(mktemp -d); trap 'rm -rf "$$tmp"' EXIT; \
	go build -modfile=test/tools/go.mod -o "$$tmp/apidiff" golang.org/x/exp/cmd/apidiff; \
	status=0; \
	for pkg in $(PUBLIC); do \
		test -d "$(RELEASED_SOURCE)/$$pkg" || { echo "$$pkg is new since $(RELEASED)."; continue; }; \
		(cd "$(RELEASED_SOURCE)" && "$$tmp/apidiff" -w "$$tmp/export" ./$$pkg); \
		changes=$$("$$tmp/apidiff" -incompatible "$$tmp/export" ./$$pkg); \
		test -z "$$changes" || { printf '%s is incompatible with $(RELEASED):\n%s\n' $$pkg "$$changes" >&2; status=1; }; \
	done; \
	exit $$status

# Only the k8s.io modules that are versioned with Kubernetes are named, and the rest rise only as far as those require:
# the newest kube-openapi needs a newer Go. The cloud providers are left out, so that their SDKs are not compiled again.
check-newer-k8s: ## Compile the importable packages, the manager and the ccm example on k8s.io NEWER_K8S
	@set -e; tmp=$$(mktemp -d); trap 'rm -rf "$$tmp"' EXIT; \
	cp go.mod go.sum "$$tmp"; \
	go get -modfile="$$tmp/go.mod" $$(awk '$$1 ~ /^k8s\.io\// && $$2 ~ /^v0\.[1-9]/ {print $$1 "@$(NEWER_K8S)"}' go.mod); \
	go build -modfile="$$tmp/go.mod" -mod=mod $(addprefix ./,$(PUBLIC)) ./cmd/volume-controller-manager ./test/examples/ccm

clean: ## Remove bin/ and dist/
	rm -rf bin dist
