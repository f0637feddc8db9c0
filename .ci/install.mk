# make dist          build/dist/gocx-linux-{amd64,arm64}.tar.gz, and their checksums
# make test-install  install gocx in each way that docs/install.md gives, and run it

DIST := build/dist
DIST_ARCHIVES := gocx-linux-amd64.tar.gz gocx-linux-arm64.tar.gz
INSTALL_PACKAGES := git libc6-arm64-cross qemu-user

.PHONY: dist test-install FORCE

dist: $(addprefix $(DIST)/,$(DIST_ARCHIVES))
	cd $(DIST) && sha256sum $(DIST_ARCHIVES) >SHA256SUMS

# Without cgo, one toolchain builds for both processors. The licences of what is linked in ask to go with it.
$(DIST)/gocx-linux-%.tar.gz: FORCE
	rm -rf $(DIST)/gocx-linux-$*
	GOOS=linux GOARCH=$* CGO_ENABLED=0 $(GO) build -trimpath -o $(DIST)/gocx-linux-$*/gocx ./tools/gocx
	cp -r LICENSE README.md CHANGELOG.md docs $(DIST)/gocx-linux-$*
	GOOS=linux GOARCH=$* CGO_ENABLED=0 $(GO) list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./tools/gocx | \
		sort -u | while read -r module dir; do \
		find "$$dir" -maxdepth 1 -regextype egrep -iregex '.*/(licen[cs]e|notice|copying)[^/]*' \
			-exec install -D -m 644 -t "$(DIST)/gocx-linux-$*/licenses/$$module" {} +; done
	tar -C $(DIST) --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go=rX -czf $@ gocx-linux-$*
	rm -r $(DIST)/gocx-linux-$*

test-install: dist
	@dpkg -s $(INSTALL_PACKAGES) >/dev/null 2>&1 || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends $(INSTALL_PACKAGES); }
	$(GO) mod download
	PATH="$$($(GO) env GOROOT)/bin:$$PATH" QEMU='$(QEMU)' .ci/install $(DIST)
