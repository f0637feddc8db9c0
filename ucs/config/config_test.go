package config_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

func TestPriority(t *testing.T) {
	for _, test := range []struct {
		name, field, gocx, ucx string
		inUCX                  bool
		expected               [2]string
	}{
		{"field first", "a", "b", "c", true, [2]string{"Config.Colour", "a"}},
		{"then ours", "", " b\r\n", "c", true, [2]string{"GOCX_COLOUR", "b"}},
		{"blank is unset", " ", "\r", "c", true, [2]string{"UCX_COLOUR", "c"}},
		{"not UCX's setting", "", "", "c", false, [2]string{config.Default, "d"}},
		{"nothing", "", "", "", true, [2]string{config.Default, "d"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("GOCX_COLOUR", test.gocx)
			t.Setenv("UCX_COLOUR", test.ucx)
			var parsed string
			settings, err := config.Load([]config.Option{{
				Name: "COLOUR", InUCX: test.inUCX, Field: "Config.Colour", ProgramValue: test.field, Default: "d",
				Parse: func(value string) error { parsed = value; return nil },
			}})
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(test.expected, [2]string{settings[0].Source, parsed}); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

func TestErrorNamesVariableValueAndNearest(t *testing.T) {
	t.Setenv("UCX_COLOUR", "gre\nen")
	_, err := config.Load([]config.Option{{Name: "COLOUR", InUCX: true, Parse: func(value string) error {
		_, err := config.ParseChoice(value, "red", "green")
		return err
	}}})
	const expected = `invalid argument: UCX_COLOUR="gre\nen": "gre\nen" is unknown; the nearest valid value is "green"`
	if !errors.Is(err, status.ErrInvalid) || err.Error() != expected {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestCheckUnknownVariables(t *testing.T) {
	for _, name := range []string{"GOCX_COLOUR", "GOCX_COLOR", "gocx_colour", "GOCX_TEST_COLOR", "UCX_COLOR", "GOCX_COL\x1bR"} {
		t.Setenv(name, "red")
	}
	var got []string
	for _, warning := range config.CheckUnknownVariables([]config.Setting{{Name: "GOCX_SIZE"}, {Name: "GOCX_COLOUR"}}) {
		if name, _, _ := strings.Cut(warning, " "); strings.Contains(strings.ToUpper(name), "COL") {
			got = append(got, warning)
		}
	}
	const rest = " is not a setting and has no effect; the nearest is GOCX_COLOUR"
	if diff := cmp.Diff([]string{"GOCX_COLOR" + rest, "gocx_colour" + rest, `GOCX_COL\x1bR` + rest}, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
