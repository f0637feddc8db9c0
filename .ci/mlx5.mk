# make test-mlx5   rc_mlx5 and rc_verbs on a software NIC, under the real libibverbs and libmlx5
# make bench-mlx5  what a small send costs the posting thread there, against libmlx5 from C

MLX5_DATA := uct/ib/rcmlx5/testdata
MLX5_BUILD := $(CURDIR)/build/mlx5
MLX5_CFLAGS := -std=gnu2x -O2 -g -Wall -Wextra -Werror
MLX5_PACKAGES := gcc libc6-dev iproute2 util-linux libibverbs-dev ibverbs-providers ibverbs-utils
SOFTNIC := $(MLX5_BUILD)/softnic
MLX5_TEST = $(GO) test -tags mlx5,rdma -exec $(SOFTNIC) -count 1 -timeout 3m -v
MLX5_ISOLATED := $(SOFTNIC) unshare --map-root-user --net

# Left out of ucp's suite: tests that use no adapter; those that expect an endpoint to outlive
# a refused access; and one whose bound on the heap RDMA lanes exceed.
MLX5_OMITTED := ^(Example|Fuzz|TestModel)|Config
MLX5_OMITTED := $(MLX5_OMITTED)|NoNoticeAfterAFailure|ClosedRegionRefuses|RegionsCloseUnderAStream
MLX5_OMITTED := $(MLX5_OMITTED)|EndpointsThatComeAndGo
MLX5_UCP = $(MLX5_TEST) -skip '$(MLX5_OMITTED)' ./ucp $(1) | $(NO_SKIPS) | grep -v '^--- PASS'

.PHONY: test-mlx5 bench-mlx5 mlx5-packages

mlx5-packages:
	@dpkg -s $(MLX5_PACKAGES) >/dev/null 2>&1 || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends $(MLX5_PACKAGES); }

$(SOFTNIC): $(wildcard $(MLX5_DATA)/softnic/*) | mlx5-packages
	@mkdir -p $(@D)
	$(CC) $(MLX5_CFLAGS) -shared -fPIC -o $(@D)/preload.so $(filter %/preload.c,$^)
	$(CC) $(MLX5_CFLAGS) -o $@ $(filter-out %/preload.c %.h,$^)

test-mlx5: $(SOFTNIC)
	$(MLX5_ISOLATED) $(MLX5_DATA)/pingpong.sh
	$(MLX5_TEST) ./uct/ib/rcmlx5 ./ucp/internal/e2e/mlx5 | $(NO_SKIPS)
	$(GO) build -o $(MLX5_BUILD)/gocx ./tools/gocx
	$(MLX5_ISOLATED) $(MLX5_DATA)/perftest.sh $(MLX5_BUILD)/gocx
	TEST_RDMA_TRANSPORT=rc_mlx5 $(call MLX5_UCP)
	TEST_RDMA_TRANSPORT=rc_mixed $(call MLX5_UCP,-short)
	TEST_RDMA_TRANSPORT=rc_verbs $(call MLX5_UCP,-short)

bench-mlx5: $(SOFTNIC)
	MLX5_SINGLE_THREADED=1 $(GO) test -tags mlx5 -exec $(SOFTNIC) -run '^$$' -bench Post -benchtime 2000x -count 5 ./uct/ib/rcmlx5
