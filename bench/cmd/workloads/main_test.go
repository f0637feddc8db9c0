package main

import (
	"strings"
	"testing"
	"time"
)

// newFakeRunner returns a runner of programs that print these, one after the other.
func newFakeRunner(outputs ...string) runner {
	return func(string, string, ...string) ([]byte, error) {
		first := outputs[0]
		outputs = outputs[1:]
		return []byte(first), nil
	}
}

func expectRows(t *testing.T, table string, err error, rows ...string) {
	t.Helper()
	for _, row := range rows {
		if err != nil || !strings.Contains(table, row+"\n") {
			t.Errorf("actual %v, and no row %q in:\n%s", err, row, table)
		}
	}
}

func TestUCXIsComparedByItsFastestMethod(t *testing.T) {
	const (
		ucx  = "get 2 GB/s\nput 4 GB/s\nget-multi 5 GB/s\nput-multi 3 GB/s\n"
		gocx = "get 3 GB/s\nput 6 GB/s\nget 7 GB/s\nchecked 4 moves\n"
	)
	table, err := compareKVCache(newFakeRunner(gocx, ucx+"get-pointer 14 GB/s\n", gocx, ucx), 1)
	expectRows(t, table, err,
		"| Allocated | first get | 2.0 | 3.0 | 1.50 |",
		"| Allocated | get | 5.0 | 7.0 | 1.40 |",
		"| Allocated | get, against `ucp_rkey_ptr` and `memcpy` | 14.0 | 7.0 | 0.50 |",
		"| Registered | put | 4.0 | 6.0 | 1.50 |")
	if _, err := compareKVCache(newFakeRunner("get 2 GB/s\n"), 1); err == nil || !strings.Contains(err.Error(), "no put") {
		t.Errorf("actual %v for a program that made no put", err)
	}
}

func TestGRPCIsComparedByItsFasterSocketInEachResult(t *testing.T) {
	table, err := compareBlobstore(newFakeRunner(`{"CallsPerSecond":10,"P99":10}`, `{"CallsPerSecond":60,"P99":20}`,
		`{"CallsPerSecond":20,"P99":40}`, `{"CallsPerSecond":1,"P99":1}`), time.Second)
	expectRows(t, table, err, "| Calls a second | 3.00 |", "| 99th percentile | 2.00 |")
}
