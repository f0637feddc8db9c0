package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
)

// describeEnvironment returns the versions of the implementations, the processor and the network setup.
func describeEnvironment(sides *programs, pair [2]int) (string, error) {
	compared := "the baseline " + sides.baselinePath
	if sides.baselinePath == "" {
		ucxVersion, ucxErr := readVersion(sides.path(ucx))
		fabricVersion, fabricErr := readVersion(sides.path(fabric))
		if err := errors.Join(ucxErr, fabricErr); err != nil {
			return "", err
		}
		compared = fmt.Sprintf("UCX %s and libfabric %s", ucxVersion, fabricVersion)
	}
	network := "a network namespace"
	if sides.loopbackOnly {
		network = "the host, by NET_DEVICES=lo"
	}
	return fmt.Sprintf("gocx built with %s, against %s, on CPUs %d and %d of: %s.\nTCP ran on the loopback device of %s.",
		runtime.Version(), compared, pair[0], pair[1], describeProcessor(), network), nil
}

func readVersion(program string) (string, error) {
	output, err := exec.Command(program, "version").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("running %s, which `make programs` builds: %s %s", program, err.Error(), output)
	}
	return strings.TrimSpace(string(output)), nil
}

// describeProcessor includes the family, because a guest's model name may be no more than "AMD EPYC".
func describeProcessor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // on failure, nothing matches
	match := regexp.MustCompile(`cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)`).FindSubmatch(info)
	if match == nil {
		return runtime.GOARCH
	}
	return fmt.Sprintf("%s, family %s", match[2], match[1])
}
