package stats_test

import (
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/stats"
)

type traffic struct {
	Bytes stats.Counter `stat:"bytes" help:"Bytes moved."`
}

type counters struct {
	Sent     stats.Counter `stat:"sent" help:"Messages sent."`
	Untagged stats.Counter
	hidden   stats.Counter
	_        [64]byte
	traffic
	Inbound traffic `stat:"in"`
}

func TestSnapshot(t *testing.T) {
	var c counters
	c.Sent.Inc()
	c.Untagged.Add(2)
	c.hidden.Add(3)
	c.Bytes.Add(4)
	c.Inbound.Bytes.Add(1 << 40)
	expected := []stats.Sample{
		{Name: "sent", Help: "Messages sent.", Value: 1},
		{Name: "Untagged", Value: 2},
		{Name: "bytes", Help: "Bytes moved.", Value: 4},
		{Name: "in_bytes", Help: "Bytes moved.", Value: 1 << 40},
	}
	if diff := cmp.Diff(expected, stats.Snapshot(&c)); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestCountWhileReading(t *testing.T) {
	const writers, each = 4, 1000
	var c traffic
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for i := range uint64(each) {
				c.Bytes.Inc()
				if got := stats.Snapshot(&c)[0].Value; got <= i {
					t.Errorf("read %d after adding %d", got, i+1)
				}
			}
		})
	}
	group.Wait()
	if got := c.Bytes.Load(); got != writers*each {
		t.Errorf("counted %d, expected %d", got, writers*each)
	}
}
