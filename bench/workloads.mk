# make workloads  examples/kvcache against UCX and examples/blobstore against gRPC; see ARGS=--help and README.md

.PHONY: workloads

workloads: $(UCX_PREFIX)/$(UCX_HEADER)
	@mkdir -p $(BIN)
	@$(CC) -O3 -Wall -o $(BIN)/kvcache_ucx kvcache/kvcache.c ucx/connect.c ucx/memory.c \
		harness/ranks.c harness/heap.c harness/options.c -I$(UCX_PREFIX)/include \
		-L$(UCX_PREFIX)/lib -Wl,-rpath,$(UCX_PREFIX)/lib -lucp -lucs
	@CGO_ENABLED=0 $(GO) -C .. build -o $(BIN)/ ./examples/kvcache ./examples/blobstore
	@CGO_ENABLED=0 $(GO) build -o $(BIN)/ ./cmd/grpcstore ./cmd/workloads
	@$(BIN)/workloads $(value ARGS)
