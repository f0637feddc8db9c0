# make              build build/gocx
# make run          measure latency and bandwidth between two processes
# make test         the tests that need no privileges
# make test-system  the tests that need root, namespaces or 10 GiB of memory
# make test-race    make test, under the race detector; SHORT= runs every test configuration, not a third
# make test-static  check that a program that uses only ucp is a static binary
# make test-arm64   the core tests for arm64, under qemu-user
# make lint         go vet and golangci-lint, which it builds into build/ first
# make fuzz         each fuzz target for FUZZTIME
# make bench        compare with UCX; see bench/Makefile for UCX and ARGS
#
# Each file in .ci describes further targets: the test fixtures, dist, simulate, soak and bench-docs.

SHELL := bash
.SHELLFLAGS := -e -o pipefail -c

GO ?= go
# The tests of opt-in transports are dynamic, and take their loader from libc6-arm64-cross.
QEMU ?= qemu-aarch64 -L /usr/aarch64-linux-gnu
FUZZTIME ?= 10s
SHORT ?= -short
# go-nvml binds the functions that its own header deprecates, and gcc would warn about each.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

LINT_VERSION := 2.16.0
LINT_DIR := $(CURDIR)/build/golangci-lint-$(LINT_VERSION)
MODULES := . bench

# Filters the output of go test -v, and fails if a test was skipped.
NO_SKIPS := awk '/^ *--- SKIP/ { skipped++ } !/^=== |^ +--- PASS|^PASS$$|no tests? (to run|files)/ { print; fflush() } \
	END { if (skipped) { print "FAIL: " skipped " skipped"; exit 1 } }'

# qemu-user has no process_vm_readv, and an emulated program cannot start another.
# Tests that need either skip themselves, and are listed. These cannot, and are left out.
ARM64_OMITTED_PACKAGES := /(uct/cma|uct/all|wireup|e2e)$$
ARM64_OMITTED_TESTS := ^TestConfigHandleErrors$$

.PHONY: build run test test-system test-race test-static test-arm64 lint fuzz bench clean

build:
	$(GO) build -o build/gocx ./tools/gocx

run: build
	build/gocx perftest --pair

test:
	for module in $(MODULES); do $(GO) -C $$module test ./...; done

test-race:
	for module in $(MODULES); do $(GO) -C $$module test -race $(SHORT) ./...; done

# Never cached: the results depend on the kernel as much as on the code.
test-system:
	$(GO) test -tags system -run '^TestSystem' -count 1 -p 1 -timeout 20m -v ./... | $(NO_SKIPS)

test-static:
	CGO_ENABLED=0 $(GO) build -trimpath -o build/hello ./examples/hello
	readelf --program-headers build/hello | awk '/LOAD/ { loads++ } /INTERP|DYNAMIC/ { dynamic++ } \
		END { static = loads && !dynamic; print "build/hello is " (static ? "" : "not ") "static"; exit !static }'

# The emulator keeps the host's memory order, so this cannot show a missing barrier.
# With -trimpath it shares its compiling with make dist.
test-arm64:
	@mkdir -p build
	GOARCH=arm64 CGO_ENABLED=0 $(GO) build -trimpath ./...
	GOARCH=arm64 CGO_ENABLED=0 $(GO) test -trimpath $(SHORT) -exec '$(QEMU)' -skip '$(ARM64_OMITTED_TESTS)' -v \
		$$($(GO) list ./ucs/... ./uct/... ./ucp/... | grep -Ev '$(ARM64_OMITTED_PACKAGES)') > build/arm64.log || \
		{ grep -Ev '^=== |--- PASS' build/arm64.log; exit 1; }
	@grep -E '^ok|--- SKIP' build/arm64.log
	@echo 'build/arm64.log has the reason for each skip.'

lint: $(LINT_DIR)/bin/golangci-lint
	for module in $(MODULES) bench/plot; do $(GO) -C $$module vet -tags system ./...; done
	for module in $(MODULES) bench/plot; do (cd $$module && '$<' run --config '$(CURDIR)/.golangci.yml' ./...); done

$(LINT_DIR)/bin/golangci-lint:
	GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

fuzz:
	grep -rEo --include '*_test.go' --exclude-dir build '^func Fuzz\w*' . | while IFS=': ' read -r file _ target; do \
		echo "$$target in $${file%/*}"; \
		$(GO) -C "$${file%/*}" test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME); \
	done

bench:
	@$(MAKE) --no-print-directory -C bench run

clean:
	rm -rf build

-include .ci/*.mk
