# make test-rdma     rc_verbs on Soft-RoCE, in a QEMU guest with Debian's kernel
# make test-adapter  the same suites on this machine's own RDMA adapter

RDMA_BUILD := $(CURDIR)/build/rdma
RDMA_PACKAGES := busybox-static cpio gcc ibverbs-providers iproute2 kmod libc6-dev libibverbs-dev qemu-system-x86
RDMA_TESTS := ./uct/ib/internal/rc ./uct/ib/rcverbs ./ucp/internal/e2e/rdma ./ucp

.PHONY: test-rdma test-adapter rdma-packages

rdma-packages:
	@dpkg -s $(RDMA_PACKAGES) >/dev/null 2>&1 || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends $(RDMA_PACKAGES); }

# Emulation is slow, so all is built out here.
test-rdma: rdma-packages
	$(GO) test -tags rdma ./uct/ib/internal/verbs
	$(GO) test -c -tags rdma,softroce -o $(RDMA_BUILD)/ $(RDMA_TESTS)
	$(GO) test -c -tags system -o $(RDMA_BUILD)/ ./ucs/memwatch ./ucp/internal/rcache
	$(GO) build -o $(RDMA_BUILD)/gocx ./tools/gocx
	printf 'exec %q %q guest\n' '$(CURDIR)/.ci/rdma-suites' '$(RDMA_BUILD)' >$(RDMA_BUILD)/guest.sh
	.ci/softroce $(RDMA_BUILD)/guest.sh | $(NO_SKIPS)

test-adapter:
	$(GO) test -c -tags rdma -o $(RDMA_BUILD)/ $(RDMA_TESTS) ./uct/ib/rcmlx5
	$(GO) build -o $(RDMA_BUILD)/gocx ./tools/gocx
	.ci/rdma-suites $(RDMA_BUILD) | $(NO_SKIPS)
