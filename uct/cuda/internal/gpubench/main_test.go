package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPrintResults(t *testing.T) {
	gocx := samples{"a": {1, 90, 500}, "b": {4, 6}}
	ucx := samples{"b": {10}}
	bare := samples{"a": {100}}
	for smoke, expected := range map[bool]string{
		false: "unit gocx UCX ratio bare copy ratio a GB/s 90 - - 100 0.90 b µs 5 10 0.50 - -",
		true:  "unit gocx UCX ratio bare copy ratio a GB/s ran - - ran - b µs ran ran - - -",
	} {
		b := benchmark{smoke: smoke, cases: []testCase{{name: "a", metric: bandwidth}, {name: "b", metric: latency}}}
		var output strings.Builder
		if err := b.printResults(&output, gocx, ucx, bare); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(strings.Fields(expected), strings.Fields(output.String())); diff != "" {
			t.Errorf("smoke=%v (-expected +got):\n%s", smoke, diff)
		}
	}
}

func TestParseCSVKeepsResultsBeforeAMissingOne(t *testing.T) {
	const output = "a warning\nfile,overall_bw,overall_mr\ncase0,1.5, 2000\nanother, too\ncase1,2.5,4000\n"
	cases := []testCase{{name: "a", metric: messageRate}, {name: "b", metric: messageRate}, {name: "c", metric: messageRate}}
	results := samples{}
	if err := parseCSV(output, cases, results); err == nil || !strings.Contains(err.Error(), `"c"`) {
		t.Errorf("a missing row gave %v", err)
	}
	if diff := cmp.Diff(samples{"a": {2}, "b": {4}}, results); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
	if err := parseCSV(output, []testCase{{metric: latency}}, results); err == nil {
		t.Error("a missing column was parsed")
	}
}

func TestParseKVCacheSkipsTheFirstRound(t *testing.T) {
	const firstRound = "get 1.00 GB/s\nput 2.00 GB/s\n"
	cases := listCases([]string{batchGroup})
	results := samples{}
	if err := parseKVCache(firstRound+"get 3.00 GB/s\nput 4.00 GB/s\nchecked 4 moves\n", cases, results); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(samples{cases[0].name: {3}, cases[1].name: {4}}, results); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
	if err := parseKVCache(firstRound, cases, results); err == nil {
		t.Error("the first round alone gave a result")
	}
}
