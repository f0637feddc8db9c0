package info

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"
)

// cpuQuota returns the least quota, in CPUs, of this process's control groups and
// their visible ancestors, and the file that sets it. With none it is infinite.
func cpuQuota(files fs.FS) (minimum float64, file string) {
	read := func(name string) string {
		text, _ := fs.ReadFile(files, strings.TrimPrefix(name, "/")) // what is absent sets no quota
		return string(text)
	}
	hasCPU := func(list string) bool { return slices.Contains(strings.Split(list, ","), "cpu") }
	groups := map[string]string{} // by the type of filesystem
	for line := range strings.Lines(read("/proc/self/cgroup")) {
		if f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(f) == 3 && f[1] == "" {
			groups["cgroup2"] = f[2]
		} else if len(f) == 3 && hasCPU(f[1]) {
			groups["cgroup"] = f[2]
		}
	}

	minimum = math.Inf(1)
	for line := range strings.Lines(read("/proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(filesystem) < 3 || groups[filesystem[0]] == "" || filesystem[0] == "cgroup" && !hasCPU(filesystem[2]) {
			continue
		}
		// A container's mount starts at its own group.
		below, visible := strings.CutPrefix(groups[filesystem[0]]+"/", strings.TrimSuffix(mount[3], "/")+"/")
		for group := path.Clean("/" + below); visible; group, visible = path.Dir(group), group != "/" {
			name := path.Join(mount[4], group, "cpu.max")
			period := ""
			if filesystem[0] == "cgroup" {
				name = path.Join(mount[4], group, "cpu.cfs_quota_us")
				period = read(path.Join(mount[4], group, "cpu.cfs_period_us"))
			}
			var allowed, each float64
			if _, err := fmt.Sscan(read(name)+period, &allowed, &each); err == nil && allowed > 0 && allowed/each < minimum {
				minimum = allowed / each
				file = name
			}
		}
	}
	return minimum, file
}
