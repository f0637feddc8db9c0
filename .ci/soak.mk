# make soak  8 processes in two network namespaces, under kills, stops and link cuts; needs root
#   TIME  how long
#   SEED  decides the faults and the operations, though not how they interleave; random if empty
#   DUTY  the percentage of each second in which the processes work

.PHONY: soak

# GNU time reads a variable named TIME too, so one in the environment is not taken.
soak: TIME = 30m
soak: DUTY ?= 50
soak:
	@command -v ip >/dev/null || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends iproute2; }
	$(GO) test -tags system -count 1 -timeout 0 -v -run '^TestSystemSoak$$' ./ucp/internal/e2e \
		-soak.time '$(TIME)' -soak.duty '$(DUTY)' $(if $(SEED),-soak.seed '$(SEED)',-soak.seed $$((RANDOM << 15 | RANDOM)))
