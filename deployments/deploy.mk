# Packages and containers. The Makefile includes this.
.PHONY: dist chaos clone-check

VERSION ?= $(shell git describe --tags --match 'v*' 2>/dev/null || echo v0.1.0)
SEED ?= 1

dist: ## Build a tarball and a .deb in dist/, with systemd units and shell completion
	go build -ldflags='-s -w -X main.release=$(VERSION:v%=%)' -o dist/gpuyard ./cmd/gpuyard
	deployments/package/build dist/gpuyard dist
	@rm dist/gpuyard

chaos: ## Break the high-availability compose stack under load, in an order that SEED picks
	cd e2e && go test ./compose -run TestRealCompose -count=1 -v -timeout 30m -full -seed $(SEED)

clone-check: ## Build the image from a fresh clone, and start compose's demo profile as a newcomer would
	cd e2e && go test ./compose -run TestRealCompose -count=1 -v -timeout 30m -clone
