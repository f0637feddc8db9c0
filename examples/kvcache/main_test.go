package main

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/gocx-project/gocx/examples/internal/exampletest"
	"github.com/gocx-project/gocx/ucp"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestBlocksMoveBothWays(t *testing.T) {
	for _, c := range []struct {
		transports, chosen string
		register           bool
	}{{"all", "shm", false}, {"all", "shm", true}, {"tcp", "tcp", true}} {
		register := "--register=" + strconv.FormatBool(c.register)
		t.Run(c.chosen+register, func(t *testing.T) {
			output := exampletest.Output(t, exampletest.Command(t, "GOCX_TLS="+c.transports, "--blocks=50", "--rounds=2", register))
			expected := `^(get [\d.]+ GB/s\nput [\d.]+ GB/s\n){2}checked 4 moves of 50 blocks over ` + c.chosen + "\n$"
			if !regexp.MustCompile(expected).MatchString(output) {
				t.Errorf("got %q, expected %q", output, expected)
			}
		})
	}
}

func TestBadSizesAreRefused(t *testing.T) {
	for flag, cause := range map[string]string{"--blocks=0": "positive", "--block-size=12": "multiple of 8", "--blocks=9000000000000000000": "do not fit"} {
		exampletest.Fails(t, exampletest.Command(t, "", flag), cause)
	}
}

func TestBadMemoryTypesAreRefused(t *testing.T) {
	exampletest.Fails(t, exampletest.Command(t, "", "--blocks=1", "--memory=cuda", "--register"), "--register needs --memory host")
}

func TestTheCheckFindsStaleMisplacedAndCorruptBlocks(t *testing.T) {
	c, err := ucp.Open(ucp.Config{Transports: "self"})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	*blocks = 3
	for name, corrupt := range map[string]func(*pool){
		"intact":    func(*pool) {},
		"stale":     func(p *pool) { fill(p.slot(1), firstWord(1, -2)) },
		"misplaced": func(p *pool) { copy(p.slot(1), p.slot(2)) },
		"corrupt":   func(p *pool) { p.Bytes()[p.Len()-1]++ },
	} {
		p, err := newPool(t.Context(), c, nil)
		if err != nil {
			t.Fatal(err)
		}
		corrupt(p)
		if err := p.checkAndAdvance(t.Context(), -1, inOrder); (err == nil) != (name == "intact") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
