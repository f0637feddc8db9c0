package settings

import (
	"errors"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
)

// Any text is either a value of a setting, or an error that names the variable in one printable line.
func FuzzSettings(f *testing.F) {
	for _, text := range []string{"", "y", " Auto\r", "^sm,rc_x", "intra:8k,inter:inf", "mlx5_0:1,eth[0-3]", "1.5s", "bt,freeze", "\x1b[2J\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\x00", "") // no variable has one
		setEnvironment(t)
		settings, err := List(Config{})
		if err != nil {
			t.Fatal(err)
		}
		for _, setting := range settings {
			for _, name := range []string{setting.Name, setting.UCXName} {
				if name == "" {
					continue
				}
				setEnvironment(t, name+"="+text)
				_, err := List(Config{})
				if err != nil && (!errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), name) || status.Printable(err.Error()) != err.Error()) {
					t.Errorf("%s=%q gives %q", name, text, err)
				}
			}
		}
	})
}
