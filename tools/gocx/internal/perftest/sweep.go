package perftest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucs/config"
)

var sweepSizes = []int{8, 64, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20}

const (
	// Each result of the sweep comes from a run of at least half of this time.
	sweepRunTime = 100 * time.Millisecond
	// Runs start short and grow by at most a factor, since a short one says little.
	sweepFirstRun  = 8
	sweepMaxGrowth = 64
)

// sweepTests returns the tests of latency and of bandwidth.
func sweepTests() [2]*test { return [2]*test{testNamed("tag_lat"), testNamed("tag_bw")} }

// sweep prints latency and bandwidth by size.
func (s *session) sweep(ctx context.Context) error {
	sizes := sweepSizes
	if s.given("s") {
		sizes = []int{s.Size}
	}
	var results []*result
	for row, size := range sizes {
		for _, test := range sweepTests() {
			r, err := s.sweepRun(ctx, test, size)
			if err != nil {
				return err
			}
			results = append(results, r)
		}
		s.out.sweepRow(row == 0, results[2*row], results[2*row+1])
		if s.out.err != nil {
			return nil // runClient reports it
		}
	}
	s.out.sweepEnd(results)
	return nil
}

func (s *session) sweepRun(ctx context.Context, test *test, size int) (*result, error) {
	p := s.params
	p.Size = size
	p.Unannounced = true
	if test.mode == pingPong {
		p.Window = 0
	}
	if !s.given("n") {
		p.Iterations = sweepFirstRun
	}
	for {
		r, err := s.requestTest(ctx, plan{params: p.withDefaults(test), test: test, rank: s.rank}, stderrObserver{out: s.out})
		if err != nil {
			return nil, err
		}
		growth := sweepRunTime.Seconds() / r.Seconds
		r.Unannounced = false
		if s.given("n") || growth <= 2 {
			return r, nil
		}
		p.Iterations = int(float64(p.Iterations) * min(growth, sweepMaxGrowth))
	}
}

const sweepColumns = "%9s %13s %14s %16s\n"

func (p *printer) sweepRow(first bool, latency, stream *result) {
	switch {
	case p.json:
	case p.csv:
		if first {
			p.printf("size,%s_percentile_lat,overall_bw,overall_mr\n", rankName(p.rank))
		}
		p.printf("%d,%.3f,%.2f,%.0f\n", stream.Size, latency.PercentileLatency, stream.Bandwidth, stream.Rate)
	default:
		if first {
			p.printf("Tagged messages %s, over %s\n\n", p.describePeers(), strings.Join(stream.Transports, " and "))
			p.printf(sweepColumns, "size", "latency", "bandwidth", "message rate")
		}
		p.printf(sweepColumns, formatSize(stream.Size),
			formatScaled(latency.PercentileLatency*1e3, 1000, "ns", "µs", "ms", "s "),
			formatScaled(stream.Bandwidth, 1024, "MiB/s", "GiB/s"),
			withCommas(fmt.Sprintf("%.0f/s", stream.Rate)))
	}
}

func (p *printer) sweepEnd(results []*result) {
	if p.json {
		p.printJSON(results)
	} else if !p.csv {
		rank := "the median"
		if p.rank != 50 {
			rank = "percentile " + rankName(p.rank)
		}
		p.printf("\nLatency is one way: %s of half a round trip. Bandwidth and rate are of a stream.\n", rank)
	}
	p.explain(results[len(results)-1])
}

func (o *options) describePeers() string {
	switch {
	case o.pair:
		return "between two processes on this host"
	case o.loopback:
		return "from one process to itself"
	}
	return "between this host and " + o.host
}

// formatSize turns 4096 into "4 KiB".
func formatSize(size int) string {
	text := config.FormatSize(size)
	if number := strings.TrimRight(text, "KMGT"); number != text {
		return number + " " + text[len(number):] + "iB"
	}
	return text + " B"
}

// formatScaled writes about three digits of value, in the first of units or a later one that is step times larger.
func formatScaled(value, step float64, units ...string) string {
	for len(units) > 1 && value >= step {
		value = value / step
		units = units[1:]
	}
	decimals := 0
	if value < 10 {
		decimals = 2
	} else if value < 100 {
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, units[0])
}
