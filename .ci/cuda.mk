# make test-cuda-sim    the CUDA suites on a fake libcuda and libgdrapi; needs no GPU
# make cuda-sim         only build the fake driver; use it with LD_LIBRARY_PATH=build/cuda-sim
# make test-gpu         the same suites and the benchmark, on a real card
# make gpu-bundle       pack those into build/gocx-gpu.tar.gz, for a machine with only a driver
# make test-gpu-bundle  unpack the bundle and run it on the fake driver

# The directory of the vendor's cuda.h, version 13 or later. By default it is fetched from conda-forge.
CUDA_HEADERS := $(CURDIR)/build/cuda
CUDA_INCLUDE ?= $(CUDA_HEADERS)/targets/x86_64-linux/include
CUDA_SIM := $(CURDIR)/build/cuda-sim
CUDA_SIM_SOURCES := $(wildcard uct/cuda/cudatest/fakedriver/*) $(CUDA_INCLUDE)/cuda.h
CUDA_PACKAGES := ./uct/cuda/... ./ucp/internal/devicetest ./tools/gocx/internal/gputest ./examples/gpu ./examples/kvcache
GPU_DIR := $(CURDIR)/build/gocx-gpu
# A conda prefix with UCX and the CUDA runtime. Set it to nothing to leave UCX out.
GPU_UCX ?= $(CURDIR)/build/ucx-cuda

.PHONY: cuda-sim test-cuda-sim gpu-programs test-gpu gpu-bundle test-gpu-bundle

# The arguments are a prefix, the packages, and what to do without micromamba.
define conda_install
	@command -v micromamba >/dev/null || { echo "micromamba is needed to fetch $2. Install it, or $3" >&2; exit 1; }
	micromamba create --yes --quiet --prefix $1 --override-channels --channel conda-forge $2
endef

$(CUDA_HEADERS)/targets/x86_64-linux/include/cuda.h:
	$(call conda_install,$(CUDA_HEADERS),cuda-cudart-dev_linux-64=13,name a toolkit: CUDA_INCLUDE=/usr/local/cuda/include)

$(CURDIR)/build/ucx-cuda/bin/ucx_perftest:
	$(call conda_install,$(CURDIR)/build/ucx-cuda,ucx=1.22 cuda-cudart=13.0,leave UCX out: GPU_UCX=)

# A process may have the old file mapped, so it is replaced and not rewritten.
define build_fake_driver
	@mkdir -p $(@D)
	@$(CC) -std=gnu11 -O1 -g -Wall -Werror -shared -fPIC -pthread -isystem $(CUDA_INCLUDE) $1 -o $@.new $(filter %.c,$^)
	@mv $@.new $@
endef

$(CUDA_SIM)/libcuda.so.1: $(CUDA_SIM_SOURCES)
	$(call build_fake_driver)
	@ln -sf libcuda.so.1 $(@D)/libgdrapi.so.2

# Older drivers, with no gdrcopy: 12080 has the first form of batched copies, and 12020 has none.
$(CUDA_SIM)/%/libcuda.so.1: $(CUDA_SIM_SOURCES)
	$(call build_fake_driver,-DDRIVER_VERSION=$*)

cuda-sim: $(CUDA_SIM)/libcuda.so.1 $(CUDA_SIM)/12080/libcuda.so.1 $(CUDA_SIM)/12020/libcuda.so.1

# purego enters C by one route with cgo and by another without, so the binding runs both ways.
test-cuda-sim: cuda-sim
	LD_LIBRARY_PATH=$(CUDA_SIM) $(GO) test -tags cuda -count 1 -timeout 5m -v $(CUDA_PACKAGES) | $(NO_SKIPS)
	CGO_ENABLED=0 $(GO) test -tags cuda -c -o $(CUDA_SIM)/driver.test ./uct/cuda/internal/driver
	LD_LIBRARY_PATH=$(CUDA_SIM) $(CUDA_SIM)/driver.test
	for version in 12080 12020; do LD_LIBRARY_PATH=$(CUDA_SIM)/$$version $(CUDA_SIM)/driver.test -test.run Batch; done

GPU_BUILD := -trimpath -ldflags '-s -w'

# Without cgo, the programs run with any glibc. To keep the bundle small, it has no tests of the examples or that use no real GPU.
# Of UCX, it takes ucx_perftest, the CUDA modules and what they load. NVIDIA's runtime stays unmodified.
gpu-programs: $(if $(GPU_UCX),$(GPU_UCX)/bin/ucx_perftest)
	rm -rf $(GPU_DIR)
	CGO_ENABLED=0 $(GO) build $(GPU_BUILD) -o $(GPU_DIR)/ ./tools/gocx ./examples/kvcache ./uct/cuda/internal/gpubench
	CGO_ENABLED=0 $(GO) test $(GPU_BUILD) -tags cuda -c -o $(GPU_DIR)/tests/ $(CUDA_PACKAGES) >/dev/null
	CGO_ENABLED=1 $(GO) build $(GPU_BUILD) -o $(GPU_DIR)/gocx-cgo ./tools/gocx
	rm $(GPU_DIR)/tests/{gdrcopy,gpu,gpubench,kvcache,nvml}.test
	cp uct/cuda/internal/gpubench/run $(GPU_DIR)/
ifneq ($(GPU_UCX),)
	mkdir $(GPU_DIR)/ucx
	cd $(GPU_UCX) && cp --dereference --parents -t $(GPU_DIR)/ucx bin/ucx_perftest lib/ucx/lib*_{cuda,cma}.so.0 \
		lib/libuc[mpst].so.0 lib/lib{cudart.so.13,gcc_s.so.1,gomp.so.1,stdc++.so.6}
	find $(GPU_DIR)/ucx -type f ! -name 'libcudart*' -exec strip --strip-unneeded {} +
endif

test-gpu: gpu-programs
	$(GPU_DIR)/run $(ARGS)

gpu-bundle: gpu-programs
	tar -czf $(GPU_DIR).tar.gz -C $(dir $(GPU_DIR)) $(notdir $(GPU_DIR))
	@stat -c %s $(GPU_DIR).tar.gz | awk '{ printf "build/gocx-gpu.tar.gz is %.1f MiB, of at most 50\n", $$1 / 2^20; exit $$1 >= 50 * 2^20 }'

# UCX needs more of a driver than the fake driver has, so it is only asked to start.
test-gpu-bundle: gpu-bundle cuda-sim
	dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; tar -xzf $(GPU_DIR).tar.gz -C "$$dir"; \
		$(if $(GPU_UCX),env -i UCX_TLS=self "$$dir"/gocx-gpu/ucx/bin/ucx_perftest -l -t tag_lat -n 10 -f -v;) \
		env -i PATH=/usr/bin:/bin LD_LIBRARY_PATH=$(CUDA_SIM) "$$dir"/gocx-gpu/run --smoke --ucx ''
