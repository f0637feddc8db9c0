package main

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEveryCellIsDistinctAndHasAFloor(t *testing.T) {
	seen := map[cell]bool{}
	for _, c := range allCells(1) {
		if seen[c] || !slices.ContainsFunc(listImplementations(c, false), func(impl implementation) bool { return impl.role == floor }) {
			t.Errorf("%s is repeated, or has no floor", c)
		}
		seen[c] = true
	}
}

func TestRandomCellsFollowTheSeedAndLieBetweenTheGrid(t *testing.T) {
	if !slices.Equal(randomCells(1), randomCells(1)) || slices.Equal(randomCells(1), randomCells(2)) {
		t.Error("the seed does not decide the cells")
	}
	for seed := range uint64(100) {
		for i, c := range randomCells(seed) {
			if gap := i % (len(gridSizes) - 1); c.size <= gridSizes[gap] || c.size >= gridSizes[gap+1] || !c.isRandom() {
				t.Fatalf("seed %d: %s is outside gap %d", seed, c, gap)
			}
		}
	}
}

func TestOnlyGocxIsDeniedCMA(t *testing.T) {
	var actual []string
	for _, impl := range listImplementations(cell{sameHost, "bw", miB, noCMA}, false)[:3] {
		actual = append(actual, impl.startCommand(5, true))
	}
	expected := []string{
		"UCX_TLS=sm GOCX_TLS=sm bw 1048576 5 touch nocma",
		"UCX_TLS=sm GOCX_TLS=sm bw 1048576 5 touch",
		"UCX_TLS=sm GOCX_TLS=sm UCX_RNDV_THRESH=inf bw 1048576 5 touch",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}

func TestTCPIsRestrictedToLoopback(t *testing.T) {
	actual := listImplementations(cell{overTCP, "lat", 8, oneCore}, false)[2].startCommand(5, true)
	if diff := cmp.Diff("UCX_TLS=tcp UCX_NET_DEVICES=lo GOCX_TLS=tcp GOCX_NET_DEVICES=lo lat 8 5 touch onecore yield", actual); diff != "" {
		t.Error(diff)
	}
}
