package main

import (
	"strings"
	"testing"
)

func TestAPanelMayLackAColumnAndALine(t *testing.T) {
	points, err := readPoints(strings.NewReader("Latency,near,µs,gocx,8,0.07\nLatency,near,µs,UCX,1073741824,300000\nStream,far,GB/s,gocx,1024,4\n"))
	if err != nil {
		t.Fatal(err)
	}
	image, err := render(points, "svg")
	if err != nil {
		t.Fatal(err)
	}
	var svg strings.Builder
	if _, err := image.WriteTo(&svg); err != nil {
		t.Fatal(err)
	}
	for _, label := range []string{"Latency, near", "Stream, far", "8 B", "1 GiB", "0.1", "100000", "gocx", "UCX"} {
		if !strings.Contains(svg.String(), ">"+label+"<") {
			t.Errorf("no label %q", label)
		}
	}
}

func TestPointsThatNoLogarithmicAxisHoldsAreRefused(t *testing.T) {
	for _, text := range []string{"", "a,b,c,d,8", "a,b,c,d,0,1", "a,b,c,d,8,NaN", "a,b,c,d,8,Inf", "a,b,c,d,x,1"} {
		if points, err := readPoints(strings.NewReader(text)); err == nil {
			t.Errorf("%q gave %v", text, points)
		}
	}
}
