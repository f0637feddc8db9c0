# make bench-docs [PROCESSOR=NAME]  run the main comparison, and write bench/results/NAME; ARGS='--load FILE' only writes it
# make bench-compare BASELINE=PATH  compare this tree with the gocxside binary of another build, on the grid

.PHONY: bench-docs bench-compare

bench-docs:
	@$(MAKE) --no-print-directory -C bench docs

bench-compare:
	@$(MAKE) --no-print-directory -C bench compare BASELINE='$(abspath $(BASELINE))'
