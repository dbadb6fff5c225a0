# docs/testing.md explains the targets and their settings.

# Arguments for go test or the benchmark, such as ARGS='-run TestShrink -v'.
ARGS ?=
# How many clusters run at once.
JOBS ?= 2
SEEDS ?= 1000000
SCENARIOS ?= 300
# What make package builds.
ARCHES ?= amd64 arm64
VERSION = $(shell sed -n 's/.*+resizelet\.\([0-9.]*\)".*/\1/p' cmd/resizelet/internal/config/config.go)

E2E = ./test/cluster ./test/e2e/... ./test/parity
UNIT = $(filter-out $(shell go list $(E2E) ./test/sim),$(shell go list ./...))
# gRPC's debug pages use templates, which keep the linker from dropping any unused method.
# client-go links every API group's generated code, which inlining only makes larger.
BUILD = go build -trimpath -tags grpcnotrace -gcflags=k8s.io/api/...=-l
INSTALL = go run ./test/cluster/install
ROOT = $(filter 0,$(shell id -u))

GUEST_PACKAGES = ./cri/cgroup ./test/e2e/resize ./test/e2e/shrink ./test/e2e/install $(if $(SHORT),,./test/cluster/isolate ./test/guest)

.PHONY: build package demo shell test test-long test-guest parity bench lint sim soak tools clean

build:
	CGO_ENABLED=0 $(BUILD) -o bin/ ./cmd/...

package:
	rm -rf dist
	nfpm=$$($(INSTALL) nfpm) && for arch in $(ARCHES); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch $(BUILD) -ldflags='-s -w' -o bin/linux-$$arch/ ./cmd/resizelet ./cmd/resizectl ./cmd/kubectl-resize && \
		ARCH=$$arch VERSION=$(VERSION) NFPM=$$nfpm systemd/package/pack.sh bin/linux-$$arch dist deb rpm tar.gz || exit; \
	done
	cd dist && sha256sum resizelet* >SHA256SUMS

demo shell:
	@go build -o bin/demo ./test/demo
	@bin/demo $(filter shell,$@)

bench: build
	@go build -o bin/bench ./test/bench
	@RESIZELET_BINARY=$${RESIZELET_BINARY:-$(CURDIR)/bin/resizelet} bin/bench $(ARGS)

# The end-to-end tests spend their time in other processes, so they go without the race
# detector, and more run at once than there are cores. The simulator has nothing to race.
test: $(if $(ROOT),tools)
	@export RESIZELET_LEFT_OUT=$$(mktemp); trap 'rm -f "$$RESIZELET_LEFT_OUT"' EXIT; status=0; \
	go test -race -count=1 $(UNIT) $(ARGS) || status=1; \
	go test -count=1 ./test/sim $(ARGS) || status=1; \
	go test -count=1 -p $(JOBS) -parallel 12 -timeout 20m $(E2E) $(ARGS) || status=1; \
	if [ -s "$$RESIZELET_LEFT_OUT" ]; then echo; echo 'Left out:'; sort "$$RESIZELET_LEFT_OUT" | uniq -c; fi; \
	exit $$status

# The tests that take minutes by nature. Their names start with TestLong.
test-long: tools
	LONG=1 go test -count=1 -p $(JOBS) -parallel 12 -timeout 60m -run '^TestLong' $(E2E) $(ARGS)

# SHORT=1 keeps to the tests that cgroup v2 and systemd matter most to.
test-guest: tools
	@$(INSTALL) guest >/dev/null
	GUEST=1 go test -count=1 -p 1 -parallel 3 -timeout 60m $(if $(SHORT),-short) $(GUEST_PACKAGES) $(ARGS)

# A pod that is stuck costs its batch one wait, so the waits are shorter than usual.
parity: tools
	SCENARIOS=$(SCENARIOS) RESIZELET_PATIENCE=$${RESIZELET_PATIENCE:-45s} go test -count=1 -timeout 0 -v -run TestParity ./test/parity $(ARGS)

sim:
	SEEDS=$(SEEDS) go test -count=1 -timeout 0 ./test/sim $(ARGS)

soak:
	SOAK=long go test -count=1 -timeout 0 -v -bench . ./test/soak $(ARGS)

lint:
	go vet ./...
	linter=$$($(INSTALL) golangci-lint) && "$$linter" run

# Tests fetch what they lack by themselves, but go test would hide the progress.
tools:
	@$(INSTALL) cluster >/dev/null

# An archive of resizelet-webhook's container image. It needs no Docker daemon.
IMAGE ?= localhost/resizelet-webhook:dev
.PHONY: image
image:
	cmd/resizelet-webhook/deploy/image.sh $(IMAGE) dist/resizelet-webhook.tar

clean:
	rm -rf bin dist
