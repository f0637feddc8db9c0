# The MPIs that launchers.mk tests with and bench/mpi.mk compares with.

MPI_BUILD := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../build)
MPICH ?= $(MPI_BUILD)/mpich
OPENMPI ?= $(MPI_BUILD)/openmpi
CONDA_FORGE := micromamba create --yes --quiet --override-channels --channel conda-forge

# Launchers listen on every device, so they run where lo is the only one.
ONLY_LOOPBACK := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

$(MPI_BUILD)/mpich/bin/mpiexec:
	$(CONDA_FORGE) --prefix $(MPI_BUILD)/mpich mpich=5.0 >&2

$(MPI_BUILD)/openmpi/bin/mpirun:
	$(CONDA_FORGE) --prefix $(MPI_BUILD)/openmpi openmpi=5.0 ucx=1.22 >&2
