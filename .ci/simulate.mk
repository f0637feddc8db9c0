# make simulate [SEEDS=100000] [FIRST=0] [JOBS=cores] [TRACE=1]   the seeded simulation; see docs/testing.md

SEEDS ?= 100000
FIRST ?= 0
JOBS ?= $(if $(TRACE),1,$(shell nproc))

.PHONY: simulate

# A seed has work for one thread, and more threads only wake each other. So each core gets
# a process, and process i runs the seeds FIRST+i, FIRST+i+JOBS and so on.
simulate:
	$(GO) test -c -o build/simulation.test ./ucp/internal/simulation
	seq 0 $$(($(JOBS) - 1)) | GOMAXPROCS=1 xargs -P $(JOBS) -I{} build/simulation.test -test.run '^TestSeeds$$' -test.v \
		-first $(FIRST) -seeds $(SEEDS) -shards $(JOBS) -shard {} $(if $(TRACE),-trace-steps)
