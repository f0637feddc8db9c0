// Package config reads settings from a program and its environment, in UCX's syntax.
//
// A setting takes the first of: the program's value, GOCX_NAME, UCX_NAME where
// UCX has the same setting, and the default. A blank value counts as unset.
package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
)

const (
	prefix    = "GOCX_"
	ucxPrefix = "UCX_"
	// Tests pass these to their child processes.
	testPrefix = prefix + "TEST_"
)

// jobVariables are read by package job, so they are known even where only a context is opened.
var jobVariables = []string{prefix + "JOB_RANK", prefix + "JOB_SIZE", prefix + "JOB_ROOT", prefix + "JOB_SECRET", prefix + "JOB_TIMEOUT"}

// Default is the [Setting.Source] of a setting that is unset.
const Default = "default"

// An Option defines a setting.
type Option struct {
	Name  string // without a prefix, such as "LOG_LEVEL"
	InUCX bool   // UCX has it too
	// Field names where a program sets it, and ProgramValue is what it set there, as text.
	Field, ProgramValue   string
	Default, Syntax, Help string
	// Parse checks and stores the value, which has no space around it.
	Parse func(value string) error
}

// A Setting is the effective value of an [Option].
type Setting struct {
	Name    string `json:"name"`               // the variable, such as "GOCX_LOG_LEVEL"
	UCXName string `json:"ucx_name,omitempty"` // UCX's variable, if that is read too
	Field   string `json:"field"`
	Value   string `json:"value"`
	Default string `json:"default"`
	Source  string `json:"source"` // Field, Name, UCXName or [Default]
	Syntax  string `json:"syntax"`
	Help    string `json:"help"`
}

// Load finds and parses each option's value, in order. Its error wraps
// [status.ErrInvalid], and names the value and where it came from.
func Load(options []Option) ([]Setting, error) {
	settings := make([]Setting, len(options))
	for i, option := range options {
		s := option.resolve()
		if err := option.Parse(s.Value); err != nil {
			return nil, fmt.Errorf("%w: %s=%q: %w", status.ErrInvalid, s.Source, s.Value, err)
		}
		settings[i] = s
	}
	return settings, nil
}

func (o Option) resolve() Setting {
	s := Setting{Name: prefix + o.Name, Field: o.Field, Default: o.Default, Syntax: o.Syntax, Help: o.Help}
	if o.InUCX {
		s.UCXName = ucxPrefix + o.Name
	}
	take := func(source, value string) bool {
		s.Source = source
		s.Value = strings.TrimSpace(value)
		return s.Value != ""
	}
	if !take(o.Field, o.ProgramValue) && !take(s.Name, os.Getenv(s.Name)) && !take(s.UCXName, os.Getenv(s.UCXName)) {
		take(Default, o.Default)
	}
	return s
}

// CheckUnknownVariables returns a warning for each GOCX_ variable in the environment that is
// none of settings, nor of package job's. Those that start with GOCX_TEST_ are left alone.
func CheckUnknownVariables(settings []Setting) (warnings []string) {
	names := make([]string, len(settings))
	for i, s := range settings {
		names[i] = s.Name
	}
	names = append(names, jobVariables...)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(strings.ToUpper(name), prefix) && !strings.HasPrefix(name, testPrefix)
		if ours && !slices.Contains(names, name) {
			warnings = append(warnings, fmt.Sprintf("%s is not a setting and has no effect; the nearest is %s",
				status.Printable(name), ClosestMatch(name, names)))
		}
	}
	return warnings
}
