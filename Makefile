# docs/testing.md explains the targets and their settings.

# Arguments for go test or the benchmark, such as ARGS='-run TestShrink -v'.
ARGS ?=
# How many clusters run at once.
JOBS ?= 3
SEEDS ?= 1000000
SCENARIOS ?= 300
# What make package builds.
ARCHES ?= amd64 arm64
PLUGIN_PLATFORMS ?= $(foreach os,linux darwin windows,$(addprefix $(os)-,$(ARCHES)))
# Where the krew manifest says that the plugin's archives are.
RELEASE_URL ?= https://github.com/resizelet/resizelet/releases/download/v$(VERSION)
VERSION = $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' actors/core/api/report/version.go)

# Everything here is compiled as for a release, so that programs, tests and linters share
# one build of the dependencies. Only the race detector needs a second.
export CGO_ENABLED = 0
export GOFLAGS := $(shell go env GOFLAGS) $(shell grep '^-' cmd/release.flags)

# go test starts packages in the order given, so the longest are named first.
E2E = $(addprefix ./test/e2e/,takeover gceviction csi resize faults topology lifecycle downscale shrink) ./test/parity ./test/e2e/... ./test/cluster
NO_RACE = $(E2E) ./test/sim/... ./test/bench ./test/guest
UNIT = $(filter-out $(shell go list $(NO_RACE)),$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))
# make lint runs go vet.
TEST = go test -count=1 -vet=off
INSTALL = go run ./test/cluster/install
ROOT = $(filter 0,$(shell id -u))

# install goes last of these, since it leaves units behind in a shared guest.
GUEST_PACKAGES = ./cri/cgroup ./test/e2e/resize ./test/e2e/shrink ./test/e2e/install

.PHONY: build package demo shell test test-long test-guest parity bench lint sim soak deps tools guest-tools clean

build:
	go build -o bin/ ./cmd/...

package:
	rm -rf dist
	nfpm=$$($(INSTALL) nfpm) && for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch go build -o bin/linux-$$arch/ ./cmd/resizelet ./cmd/resizectl ./cmd/kubectl-resize && \
		ARCH=$$arch VERSION=$(VERSION) NFPM=$$nfpm systemd/package/pack.sh bin/linux-$$arch dist deb rpm tar.gz || exit; \
	done
	for platform in $(PLUGIN_PLATFORMS); do \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -o bin/$$platform/ ./cmd/kubectl-resize || exit; \
	done
	VERSION=$(VERSION) RELEASE_URL='$(RELEASE_URL)' systemd/package/krew.sh bin dist $(PLUGIN_PLATFORMS)
	cd dist && sha256sum * >SHA256SUMS

demo shell:
	@go build -o bin/demo ./test/demo
	@bin/demo $(filter shell,$@)

bench:
	@go build -o bin/bench ./test/bench
	@bin/bench $(ARGS)
	$(if $(TRACE),@go run ./cmd/autosize-replay "$(TRACE)")

# The end-to-end tests spend their time in other processes, so they go without the race
# detector, and more run at once than there are cores. The simulator has nothing to race.
test: $(if $(ROOT),tools)
	@export RESIZELET_LEFT_OUT=$$(mktemp); trap 'rm -f "$$RESIZELET_LEFT_OUT"' EXIT; status=0; \
	began=$$(date +%s); \
	CGO_ENABLED=1 $(TEST) -race $(UNIT) $(ARGS) || status=1; \
	echo "The unit tests took $$(($$(date +%s) - began)) s."; \
	$(TEST) -p $(JOBS) -parallel 12 -timeout 20m $(NO_RACE) $(ARGS) || status=1; \
	if [ -s "$$RESIZELET_LEFT_OUT" ]; then echo; echo 'Left out:'; sort "$$RESIZELET_LEFT_OUT" | uniq -c; fi; \
	exit $$status

# The tests that take minutes by nature. Their names start with TestLong.
test-long: tools
	LONG=1 $(TEST) -p $(JOBS) -parallel 12 -timeout 60m -run '^TestLong' $(E2E) $(ARGS)

# SHORT=1 keeps to the tests that cgroup v2 and systemd matter most to, and runs them in one guest.
test-guest: tools guest-tools
ifdef SHORT
	@go list -deps -test $(GUEST_PACKAGES) ./cmd/resizectl >/dev/null
	GUEST=1 go run ./test/guest/share $(TEST) -p 1 -parallel 3 -timeout 60m -short $(GUEST_PACKAGES) $(ARGS)
else
	GUEST=1 $(TEST) -p 1 -parallel 3 -timeout 60m $(GUEST_PACKAGES) ./test/e2e/autosize ./test/e2e/nfs ./test/e2e/topology ./test/cluster/isolate ./test/guest $(ARGS)
	GUEST=1 $(TEST) -timeout 30m -run SwapAndMemoryQoS ./test/e2e/takeover $(ARGS)
endif

# A pod that is stuck costs its batch one wait, so the waits are shorter than usual.
parity: tools
	SCENARIOS=$(SCENARIOS) RESIZELET_PATIENCE=$${RESIZELET_PATIENCE:-45s} $(TEST) -timeout 0 -v -run TestParity ./test/parity $(ARGS)

sim:
	SEEDS=$(SEEDS) $(TEST) -timeout 0 ./test/sim/... $(ARGS)

soak:
	SOAK=long $(TEST) -timeout 0 -v -bench . ./test/soak $(ARGS)

lint:
	go vet ./...
	linter=$$($(INSTALL) golangci-lint) && "$$linter" run --build-tags=grpcnotrace

# Compiles what the programs and the tests import. Two go commands that run at once would each do that.
deps:
	@go list -deps -test -export ./... >/dev/null

# Tests fetch what they lack by themselves, but go test would hide the progress.
tools:
	@$(INSTALL) cluster >/dev/null

guest-tools:
	@$(INSTALL) guest nfpm >/dev/null

# An archive of resizelet-webhook's container image. It needs no Docker daemon.
IMAGE ?= localhost/resizelet-webhook:dev
.PHONY: image
image:
	cmd/resizelet-webhook/deploy/image.sh $(IMAGE) dist/resizelet-webhook.tar

clean:
	rm -rf bin dist
