package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRows(t *testing.T) {
	w := workload{name: "w"}
	actual := []string{
		formatRow(w, scale{ranks: 8}, []sample{{9, 1}, {1, 1}, {4, 2}}),
		formatRow(w, scale{ranks: 8}, []sample{{9, 1}, {3, 2}}),
		formatRow(w, scale{ranks: 64}, []sample{{1, 2}}),
		formatRow(w, scale{ranks: 64}, nil),
	}
	expected := []string{
		"| w | 8 | 4.00 | 2.00 | 2.00 | 1.00 to 9.00 | 3 |",
		"| w | 8 | 3.00 | 2.00 | 1.50 | 1.50 to 9.00 | 2 |",
		"| w | 64 | 1.00 | 2.00 | 0.50 | 0.50 to 0.50 | 1 |",
		"| w | 64 | - | - | - | - | 0 |",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}
