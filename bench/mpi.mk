# make mpi  examples/alltoallv and examples/halo against Open MPI on UCX; see ARGS=--help and README.md
#           OPENMPI=/prefix names an Open MPI of your own

include ../.ci/mpi-packages.inc

.PHONY: mpi

mpi: $(OPENMPI)/bin/mpirun
	@mkdir -p $(BIN)
	@for program in alltoallv halo; do $(CC) -O2 -Wall -o $(BIN)/$${program}_mpi mpi/$$program.c \
		-I$(OPENMPI)/include -L$(OPENMPI)/lib -Wl,-rpath,$(OPENMPI)/lib -lmpi || exit; done
	@CGO_ENABLED=0 $(GO) -C .. build -o $(BIN)/ ./examples/alltoallv ./examples/halo
	@CGO_ENABLED=0 $(GO) build -o $(BIN)/ ./cmd/mpibench
	@$(ONLY_LOOPBACK) $(BIN)/mpibench --mpirun $(OPENMPI)/bin/mpirun $(value ARGS)
