// Package info is the command "gocx info".
package info

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/all"
	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

// A report holds the sections that were asked for. Text and JSON are both made from it.
type report struct {
	Version    *Version      `json:"version,omitzero"`
	Build      *build        `json:"build,omitzero"`
	System     *system       `json:"system,omitzero"`
	Transports []transport   `json:"transports,omitzero"`
	GPUs       *nvml.Machine `json:"gpus,omitzero"`
	Topology   *topology     `json:"topology,omitzero"`
	Settings   []ucp.Setting `json:"settings,omitzero"`
	Checks     findings      `json:"checks,omitzero"`
	explanations
}

// Main runs the command with the arguments that follow its name.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, flags, err := parseFlags(args)
	if err != nil {
		return err
	}
	if o.help {
		_, err := io.WriteString(stdout, formatUsage(flags))
		return err
	}
	var r report
	err = r.collect(ctx, o, stderr)
	if !o.json {
		// The sections before a failure help to explain it.
		_, writeErr := io.WriteString(stdout, r.formatText(o))
		return cmp.Or(errors.Join(err, writeErr), r.Checks.err())
	}
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return cmp.Or(encoder.Encode(&r), r.Checks.err())
}

func (r *report) collect(ctx context.Context, o *options, stderr io.Writer) (err error) {
	if o.version {
		r.Version = new(ReadVersion())
	}
	if o.build {
		r.Build = readBuild()
	}
	if o.system {
		if r.System, err = readSystem(); err != nil {
			return err
		}
	}
	var machine nvml.Machine
	if o.devices || o.topology {
		machine = *nvml.Survey()
	}
	located := locatedDevices(machine.GPUs)
	if o.devices && o.transport == "" {
		r.GPUs = &machine
	}
	if o.devices {
		for _, component := range all.Components() {
			if o.transport == "" || o.transport == component.Name() {
				r.Transports = append(r.Transports, probeTransport(component, located))
			}
		}
	}
	if o.topology {
		r.Topology = newTopology(topo.System.Nodes(), located)
		r.Topology.GPUs = locateGPUs(machine.GPUs)
	}
	if o.check {
		if r.Checks, err = checkMachine(); err != nil {
			return err
		}
	}
	if o.settings {
		if r.Settings, err = readSettings(o, stderr); err != nil {
			return err
		}
	}
	if o.opensContext() {
		return r.explain(ctx, o)
	}
	return nil
}

func (r *report) formatText(o *options) string {
	var p page
	if r.Version != nil {
		r.Version.print(&p)
	}
	if r.Build != nil {
		r.Build.print(&p)
	}
	if r.System != nil {
		r.System.print(&p)
	}
	for _, t := range r.Transports {
		t.print(&p)
	}
	if r.GPUs != nil {
		printGPUs(&p, r.GPUs)
	}
	if r.Topology != nil {
		r.Topology.print(&p)
	}
	r.Checks.print(&p)
	for _, setting := range r.Settings {
		printSetting(&p, setting, o)
	}
	r.print(&p)
	return p.String()
}

// A page is text in ucx_info's format, where every line but a setting is a comment.
type page struct{ strings.Builder }

// addLine adds text as exactly one line, with control characters escaped.
func (p *page) addLine(text string) {
	p.WriteString(strings.TrimRight(status.Printable(text), " ") + "\n")
}

func (p *page) addComment(format string, args ...any) { p.addLine("# " + fmt.Sprintf(format, args...)) }

// addField adds a line whose colon lines up with the other fields'.
func (p *page) addField(name, value string) { p.addComment("%20s: %s", name, value) }

// addBlock adds text of several lines as comments.
func (p *page) addBlock(text string) {
	for line := range strings.Lines(text) {
		p.addComment("%s", strings.TrimSuffix(line, "\n"))
	}
}

func (p *page) addHeading(title string) {
	p.addComment("")
	p.addComment("%s", title)
	p.addComment("")
}
