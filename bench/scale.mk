# make scale  what 1,000 endpoints cost a worker; see ARGS=--help and README.md

.PHONY: scale

scale:
	@CGO_ENABLED=0 $(GO) build -o $(BIN)/ ./cmd/scale
	@$(BIN)/scale $(value ARGS)
