# make test-launchers  ucp/job and its examples under MPICH's mpiexec and Open MPI's mpirun

include .ci/mpi-packages.inc

.PHONY: test-launchers

test-launchers: $(MPICH)/bin/mpiexec $(OPENMPI)/bin/mpirun
	$(GO) build -o build/launchers/ ./examples/alltoallv ./examples/halo
	$(GO) test -c -tags launchers -o build/launchers/ ./ucp/job
	$(ONLY_LOOPBACK) build/launchers/job.test -test.run '^TestLauncher' -test.v -test.timeout 10m \
		-mpiexec $(MPICH)/bin/mpiexec -mpirun $(OPENMPI)/bin/mpirun | $(NO_SKIPS)
