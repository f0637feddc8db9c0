package ucp

import (
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/status"
)

// Explain lists the transports in use, and why each other is not.
func (c *Context) Explain() string {
	var out strings.Builder
	out.WriteString("context\n  transports:\n")
	for _, d := range c.regions.Domains {
		var devices []string
		for _, device := range d.Transport.Devices() {
			if device.Unusable == nil {
				devices = append(devices, status.Printable(device.Name))
			}
		}
		fmt.Fprintf(&out, "    %-10s reach: %s; devices: %s\n", d.Name, d.Attr.Reach, strings.Join(devices, ", "))
	}
	explainRejections(&out, c.regions.Unavailable)
	return out.String()
}

func explainRejections(out *strings.Builder, rejections []wireup.Rejection) {
	if len(rejections) > 0 {
		out.WriteString("  not used:\n")
	}
	for _, r := range rejections {
		fmt.Fprintf(out, "    %-10s %s\n", status.Printable(r.Transport), status.Printable(r.Reason))
	}
}

// Explain describes the worker: its kind, its transports and its limits.
func (w *Worker) Explain() string {
	w.sched.Lock()
	defer w.sched.Unlock()
	users := "any number of goroutines, with background progress"
	if w.config.SingleOwner {
		users = "single owner"
	}
	var names []string
	for _, t := range w.transports {
		names = append(names, t.Name)
	}
	return fmt.Sprintf("%s\n  used by:       %s\n  transports:    %s\n  endpoints:     %d\n  eager credit:  %d bytes a peer\n  header budget: %d, of which %d in use\n",
		strings.TrimSpace("worker "+status.Printable(w.config.Name)), users, strings.Join(names, ", "), len(w.endpoints),
		w.context.settings.EagerCredit, w.context.settings.HeaderBudget, w.tag.UnexpectedRTSCount())
}

// Transports names the endpoint's lanes, the one for messages first. Any goroutine may call it.
func (ep *Endpoint) Transports() []string {
	var names []string
	for _, l := range ep.conn.Link.Lanes {
		names = append(names, l.Transport.Name)
	}
	return names
}

// Explain lists the endpoint's lanes, the protocol for each range of sizes, and
// why each other transport is not used. It is for people, and its form may change.
func (ep *Endpoint) Explain() string {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	ep.conn.EnsureStarted()
	return ep.explain()
}

func (ep *Endpoint) explain() string {
	var out strings.Builder
	fmt.Fprintf(&out, "endpoint to %s\n", ep)
	if err := ep.conn.CheckUsable(); err != nil {
		fmt.Fprintf(&out, "  ended: %s\n", status.Printable(err.Error()))
	}
	if state := ep.TLS(); state != nil {
		fmt.Fprintf(&out, "  encryption: %s, %s, on lanes that can leave the host\n", tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite))
	}
	ep.conn.ExplainLanes(&out)
	ep.transfers.ExplainRails(&out)
	ep.transfers.ExplainProtocols(&out)
	explainRejections(&out, ep.conn.Link.Rejected)
	return out.String()
}

// printProtocols serves PROTO_INFO, which was asked for whatever the log's level.
func (ep *Endpoint) printProtocols() {
	for line := range strings.Lines(ep.explain()) {
		entry := zapcore.Entry{Level: zap.InfoLevel, Time: time.Now(), Message: strings.TrimSuffix(line, "\n")}
		_ = ep.worker.stats.PlainLog().Core().Write(entry, nil) // a log that cannot be written has nowhere to report that
	}
}
