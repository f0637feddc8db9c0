package info

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/all"
)

func readSettings(o *options, stderr io.Writer) ([]ucp.Setting, error) {
	settings, err := ucp.Config{Components: all.Components()}.Settings()
	if err != nil {
		return nil, err
	}
	if !o.opensContext() { // which gives these warnings itself
		for _, warning := range config.CheckUnknownVariables(settings) {
			_, _ = fmt.Fprintln(stderr, "gocx info: warning:", warning)
		}
	}
	var names []string
	for _, s := range settings {
		names = append(names, s.Name)
	}
	part := strings.ToUpper(strings.TrimSpace(o.filter))
	settings = slices.DeleteFunc(settings, func(s ucp.Setting) bool {
		return !strings.Contains(s.Name, part) && !strings.Contains(s.UCXName, part)
	})
	if len(settings) == 0 {
		return nil, fmt.Errorf("%w: -F: no setting's name contains %q; the nearest is %s",
			status.ErrInvalid, o.filter, config.ClosestMatch("GOCX_"+strings.TrimPrefix(part, "GOCX_"), names))
	}
	return settings, nil
}

func printSetting(p *page, s ucp.Setting, o *options) {
	if o.decorate {
		p.addComment("")
		p.addBlock(s.Help)
		p.addComment("")
		p.addComment("syntax:    %s", s.Syntax)
		p.addComment("default:   %s", s.Default)
		p.addComment("read from: %s", strings.TrimSuffix(s.Field+", "+s.Name+", "+s.UCXName, ", "))
		if s.Source != config.Default {
			p.addComment("set by:    %s", s.Source)
		}
		p.addComment("")
		defer p.addLine("")
	}
	if o.commentDefaults && s.Source == config.Default {
		p.addComment("%s=%s", s.Name, s.Value)
	} else {
		p.addLine(s.Name + "=" + s.Value)
	}
}
