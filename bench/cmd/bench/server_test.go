package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The script's time is 1 unless it has inherited a setting. It prints a warning for a pass of 13 iterations.
const script = `#!/bin/sh
while read -r line; do
	case $line in
	0) echo ended ;;
	13) echo "WARN unlucky"; echo 1 ;;
	*) echo "1$UCX_RNDV_THRESH$GOCX_TLS$FI_PROVIDER$GOGC" ;;
	esac
done
`

func TestAServerInheritsNoSettingsAndAWarningFailsItsPair(t *testing.T) {
	for _, name := range []string{"UCX_RNDV_THRESH", "GOCX_TLS", "FI_PROVIDER", "GOGC"} {
		t.Setenv(name, "5")
	}
	p := &programs{directory: t.TempDir(), servers: map[string]*server{}}
	defer p.close()
	if err := os.WriteFile(filepath.Join(p.directory, ucx.program()), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	for range 2 { // the second pair must not see the first's last line
		if ns, err := p.startPair(t.Context(), implementation{role: ucx}, 1); ns != 1 || err != nil {
			t.Fatalf("actual %v, %v", ns, err)
		}
		if _, err := p.runPass(13); err == nil || !strings.Contains(err.Error(), "WARN unlucky") {
			t.Fatalf("actual %v", err)
		}
	}
	if _, err := p.startPair(t.Context(), implementation{role: floor}, 1); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing program gave %v", err)
	}
}
