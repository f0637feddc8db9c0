# Compares gocx with UCX, libfabric and plain C on the same workloads.
#
#   make run                                   install the libraries into ../build, then run everything
#   make run UCX=/usr FABRIC=/usr              use the UCX and libfabric under those prefixes
#   make run ARGS='--cells shm/bw --time 30s'  only the main comparison; see ARGS=--help
#   make docs PROCESSOR=zen5                   the main comparison, also written to results/zen5
#   make docs ARGS='--load FILE'               the same from saved samples
#   make compare BASELINE=/path/to/gocxside    this tree against another build of gocx, on the grid
#   make net ARGS='--cells grpc1'              ucpnet against a Unix socket

GO ?= go
PROCESSOR ?= $(shell uname -m)
BUILD := $(abspath ../build)
BIN := $(BUILD)/bench
OWN_UCX := $(BUILD)/ucx
UCX ?= $(OWN_UCX)
UCX_PREFIX := $(abspath $(UCX))
UCX_HEADER := include/ucp/api/ucp.h
FABRIC_HEADER := include/rdma/fabric.h

# conda-forge's libfabric 2.6 comes without headers. Its ABI is stable, so those of an older release serve.
OWN_FABRIC := $(BUILD)/libfabric
FABRIC_PREFIX := $(abspath $(or $(FABRIC),$(OWN_FABRIC)))
FABRIC_DEVEL := $(abspath $(or $(FABRIC),$(OWN_FABRIC)-headers))

# $(call conda,PREFIX,PACKAGE)
define conda
	@command -v micromamba >/dev/null || { \
		echo "micromamba is needed to install $(2). Install it, or name your own: UCX=/prefix FABRIC=/prefix" >&2; \
		exit 1; }
	micromamba create --yes --quiet --prefix $(1) --override-channels --channel conda-forge $(2) >&2
endef

SIDE = $(CC) -O2 -Wall -pthread harness/*.c
OTHER_BENCHMARKS := net $(basename $(wildcard mpi.mk workloads.mk scale.mk))

.PHONY: run docs compare net programs go-programs test

run: programs
	@$(BIN)/bench $(value ARGS)
	$(if $(value ARGS),,@for target in $(OTHER_BENCHMARKS); do echo; $(MAKE) --no-print-directory $$target || exit; done)

docs: programs
	@$(BIN)/bench --docs results/$(PROCESSOR) $(value ARGS)

compare: go-programs
	@$(BIN)/bench --grid --baseline '$(or $(BASELINE),$(error BASELINE must name the gocxside binary of another build))' $(value ARGS)

net:
	@CGO_ENABLED=0 $(GO) build -o $(BIN)/ ./cmd/netbench
	@$(BIN)/netbench $(value ARGS)

programs: go-programs $(UCX_PREFIX)/$(UCX_HEADER) $(FABRIC_DEVEL)/$(FABRIC_HEADER)
	@mkdir -p $(BIN)
	@$(SIDE) ucx/*.c -o $(BIN)/ucx_side -I$(UCX_PREFIX)/include -L$(UCX_PREFIX)/lib -Wl,-rpath,$(UCX_PREFIX)/lib -lucp -lucs
	@$(SIDE) fabric/*.c -o $(BIN)/fabric_side -I$(FABRIC_DEVEL)/include -L$(FABRIC_DEVEL)/lib -Wl,-rpath,$(FABRIC_PREFIX)/lib -lfabric
	@$(SIDE) -march=native floor/*.c -o $(BIN)/floor_side

go-programs:
	@CGO_ENABLED=0 $(GO) build -o $(BIN)/ ./cmd/bench ./cmd/gocxside
	@$(GO) -C plot build -o $(BIN)/plot .

test:
	$(GO) test ./...
	$(GO) -C plot test ./...

$(OWN_UCX)/$(UCX_HEADER):
	$(call conda,$(OWN_UCX),ucx=1.22)

$(OWN_FABRIC)-headers/$(FABRIC_HEADER):
	$(call conda,$(OWN_FABRIC),libfabric=2.6)
	$(call conda,$(OWN_FABRIC)-headers,libfabric=1.15)

%/$(UCX_HEADER):
	@echo "UCX=$(UCX) is not a UCX installation: it has no $(UCX_HEADER)" >&2; exit 1

%/$(FABRIC_HEADER):
	@echo "FABRIC=$(FABRIC) is not a libfabric installation: it has no $(FABRIC_HEADER)" >&2; exit 1

-include *.mk
