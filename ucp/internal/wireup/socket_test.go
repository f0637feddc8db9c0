package wireup

import (
	"net"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
)

func FuzzSocketAddress(f *testing.F) {
	for _, input := range []string{"node7:7000", " [fd00::7]:http\r\n", "@app", "./app.sock", "tcp://a:1", "a:\x1b", "/\x00"} {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		switch network, address, err := parseSocketAddress(input); {
		case err != nil:
			assertError(t, err, status.ErrInvalid)
			assertEqual(t, "the error's text", status.Printable(err.Error()), err.Error())
		case network == "tcp":
			_, _, err := net.SplitHostPort(address)
			must(t, err)
		case network != "unix" || address == "" || len(address) > maxSocketPath:
			t.Errorf("%q is taken for %q on %s", input, address, network)
		}
	})
}
