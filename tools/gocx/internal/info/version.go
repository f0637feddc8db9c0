package info

import (
	"cmp"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
)

// Version says which gocx this binary holds.
type Version struct {
	Library  string `json:"library"`
	Revision string `json:"revision,omitzero"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// ReadVersion returns what the Go toolchain recorded in this binary.
func ReadVersion() Version {
	b := readBuild()
	return Version{cmp.Or(b.version, "unknown"), b.Settings["vcs.revision"], runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

// String returns the version on one line.
func (v Version) String() string { return v.Library + " " + v.Go + " " + v.Platform }

func (v Version) print(p *page) {
	p.addComment("Library version: %s", v.Library)
	if v.Revision != "" {
		p.addComment("Git revision: %s", v.Revision)
	}
	p.addComment("Built with: %s for %s", v.Go, v.Platform)
}

type build struct {
	Settings map[string]string `json:"settings"`
	Modules  map[string]string `json:"modules"`
	version  string
}

func readBuild() *build {
	b := &build{Settings: map[string]string{}, Modules: map[string]string{}}
	if recorded, ok := debug.ReadBuildInfo(); ok {
		b.version = recorded.Main.Version
		for _, setting := range recorded.Settings {
			b.Settings[setting.Key] = setting.Value
		}
		for _, module := range recorded.Deps {
			b.Modules[module.Path] = module.Version
		}
	}
	return b
}

func (b *build) print(p *page) {
	for _, key := range slices.Sorted(maps.Keys(b.Settings)) {
		p.addComment("Build setting: %s=%s", key, b.Settings[key])
	}
	for _, path := range slices.Sorted(maps.Keys(b.Modules)) {
		p.addComment("Module: %s %s", path, b.Modules[path])
	}
}
