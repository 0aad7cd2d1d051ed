# Everything is built with Go's default flags. The product, the control plane, the tests and the linters then share one
# build cache, also with a plain `go build` or `go test`, and nothing is compiled twice.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/volume-controller-manager
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" {print $$2}' test/controlplane/go.mod)
CONTROL_PLANE := $(CACHE)/control-plane-$(KUBE_VERSION)-$(shell cat test/controlplane/go.mod test/controlplane/main.go | cksum | cut -d' ' -f1)
TOOL := go tool -modfile=test/tools/go.mod

.PHONY: help build demo playground test control-plane lint generate check-generated clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

build: ## Put every binary in bin/
	@test -d bin || echo "Building the manager and the providers. With a cold Go cache, the AWS, Google and Kubernetes libraries take minutes." >&2
	go build -o bin/ ./cmd/...

demo: build control-plane ## Show the product at work on a real control plane, on loopback
	@go run ./test/demo

playground: build control-plane ## Keep the demo's cluster up, and print its KUBECONFIG
	@go run ./test/demo -playground

test: build control-plane ## Run all tests; TESTFLAGS goes to `go test`
	go test -count=1 -timeout 40m $(TESTFLAGS) ./...

control-plane: $(if $(KUBEBUILDER_ASSETS),,$(CONTROL_PLANE)/etcd) ## Build etcd and Kubernetes once, and print their folder
	@echo $(or $(KUBEBUILDER_ASSETS),$(CONTROL_PLANE))

$(CONTROL_PLANE)/etcd:
	@echo "Building etcd and Kubernetes $(KUBE_VERSION) from source, once, into $(CONTROL_PLANE). This takes minutes, and prints nothing meanwhile." >&2
	@mkdir -p "$(CONTROL_PLANE)"
	@go build -C test/controlplane -o "$(CONTROL_PLANE)/controlplane" -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=$(KUBE_VERSION)" .
	@for name in kube-apiserver kube-scheduler kube-controller-manager etcd; do ln -sf controlplane "$(CONTROL_PLANE)/$$name"; done

lint: ## Run go vet, golangci-lint, buf and shellcheck (.ci/run installs them)
	go vet ./...
	golangci-lint run --timeout 20m
	buf lint
	shellcheck .ci/run

generate: ## Write the generated files anew (needs buf)
	buf generate
	$(TOOL) controller-gen object paths=./controllers/apis
	$(TOOL) controller-gen crd paths=./controllers/apis/internal/crds output:crd:dir=deploy/crds

check-generated: generate ## Fail if a generated file, go.mod or go.sum is stale
	go mod tidy -diff
	@test -z "$$(git status --porcelain)" || { git status --short; echo "Run make generate, and commit the result." >&2; exit 1; }

clean: ## Remove bin/ and dist/
	rm -rf bin dist
