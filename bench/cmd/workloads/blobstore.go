package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/gocx-project/gocx/examples/blobstore/load"
)

func compareBlobstore(run runner, duration time.Duration) (string, error) {
	var out strings.Builder
	fmt.Fprintf(&out, "## blobstore against gRPC\n\n16 clients of 64 callers for %v, while 8 shards of 64 MiB are due each second. Times are in ms.\n\n"+
		"| Store | Calls/s | Median | 99th percentile | Slowest | Shards/s | Median pull |\n|---|--:|--:|--:|--:|--:|--:|\n", duration)
	var unix, tcp, gocxResult, gocxOverTCP load.Result
	for _, store := range []struct {
		name, setting, command string
		result                 *load.Result
	}{
		{"gRPC", "", "grpcstore", &unix}, {"gocx", "", "blobstore", &gocxResult},
		{"gRPC", "", "grpcstore --tcp", &tcp}, {"gocx", "GOCX_TLS=tcp", "blobstore", &gocxOverTCP},
	} {
		words, r := append(strings.Fields(store.command), "--json", "--time", duration.String()), store.result
		output, err := run(store.setting, words[0], words[1:]...)
		if err == nil {
			err = json.Unmarshal(output, r)
		}
		if err != nil {
			return out.String(), err
		}
		fmt.Fprintf(&out, "| %s over %s | %.0f | %.3f | %.1f | %.1f | %.1f | %.0f |\n", store.name, r.Transport,
			r.CallsPerSecond, ms(r.Median), ms(r.P99), ms(r.Slowest), r.ShardsPerSecond, ms(r.MedianShardPull))
	}
	callRatio, tailRatio := gocxResult.CallsPerSecond/max(unix.CallsPerSecond, tcp.CallsPerSecond), ms(gocxResult.P99)/ms(min(unix.P99, tcp.P99))
	fmt.Fprintf(&out, "\n| gocx on its defaults, against gRPC's better result | Ratio |\n|---|--:|\n"+
		"| Calls a second | %.2f |\n| 99th percentile | %.2f |\n",
		callRatio, tailRatio)
	return out.String(), nil
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }
