package ucttest_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	for name, config := range map[string]ucttest.NetworkConfig{
		"default": {},
		"holding": {Seed: 1, Holds: true, Recalls: true, MaxDelay: 3, FullRate: 0.2},
		"pinning": {Seed: 3, KeepsPages: true},
		"narrow":  {Seed: 2, QueueDepth: 1, MaxDelay: 20, FullRate: 0.1, LatePuts: true},
	} {
		network := ucttest.NewNetwork(config)
		for _, component := range network.Components() {
			t.Run(name+"/"+component.Name(), func(t *testing.T) { ucttest.Run(t, component) })
		}
		if diff := cmp.Diff(ucttest.Live{}, network.Live()); diff != "" {
			t.Errorf("%s: left open (-expected +got):\n%s", name, diff)
		}
	}
}

func TestConformanceOnDevice(t *testing.T) {
	network := ucttest.NewNetwork(ucttest.NetworkConfig{Seed: 4})
	copiers := network.DeviceComponents()
	for _, component := range append(copiers, network.Components()[1]) {
		t.Run(component.Name(), func(t *testing.T) { ucttest.RunOnDevice(t, component, copiers[0]) })
	}
	if diff := cmp.Diff(ucttest.Live{}, network.Live()); diff != "" {
		t.Errorf("left open (-expected +got):\n%s", diff)
	}
}
