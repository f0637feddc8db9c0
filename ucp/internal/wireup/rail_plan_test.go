package wireup

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// parseDeviceList takes devices like "eth0 10.0.0.1/24 fd00::1/64". A star before the name means in use.
// These addresses are only compared, never bound or dialed.
func parseDeviceList(devices ...string) (v deviceList) {
	for _, text := range devices {
		words := strings.Fields(text)
		var device netDevice
		device.name, device.inUse = strings.CutPrefix(words[0], "*")
		for _, word := range words[1:] {
			device.prefixes = append(device.prefixes, netip.MustParsePrefix(word))
		}
		v = append(v, device)
	}
	return v
}

// agreedPlan returns the dialer's plan, having checked that the acceptor's mirrors it.
func agreedPlan(t *testing.T, ofDialer, ofAcceptor deviceList) (plan []string) {
	t.Helper()
	var mirrored []string
	for _, path := range planRails(ofDialer, ofAcceptor, roleDialer) {
		plan = append(plan, fmt.Sprint(path.local.device, " ", path.local.ip, " ", path.remote.device, " ", path.remote.ip))
	}
	for _, path := range planRails(ofAcceptor, ofDialer, roleAcceptor) {
		mirrored = append(mirrored, fmt.Sprint(path.remote.device, " ", path.remote.ip, " ", path.local.device, " ", path.local.ip))
	}
	assertEqual(t, "the acceptor's plan", plan, mirrored)
	return plan
}

func TestRailPlans(t *testing.T) {
	for name, c := range map[string]struct{ roleDialer, roleAcceptor, expected []string }{
		"by subnet, not by name or order": {
			[]string{"*a 10.0.0.1/24", "b 10.0.1.1/24", "c 10.0.7.1/24 fd00::1/64"},
			[]string{"a fd00::2/64", "b 10.0.1.2/24", "*c 10.0.0.2/24"},
			[]string{"b 10.0.1.1 b 10.0.1.2", "c fd00::1 a fd00::2"},
		},
		"one subnet, each device once": {
			[]string{"a 10.0.0.1/24", "*b 10.0.0.2/24", "c 10.0.0.3/24", "d 10.0.0.4/24"},
			[]string{"*a 10.0.0.5/24", "b 10.0.0.6/24 10.0.0.7/24", "c 10.0.0.8/24"},
			[]string{"a 10.0.0.1 b 10.0.0.6", "c 10.0.0.3 c 10.0.0.8"},
		},
		"an address of both hosts":   {[]string{"br 172.17.0.1/16"}, []string{"br 172.17.0.1/16"}, nil},
		"the same host":              {[]string{"a 10.0.0.1/24", "b 10.0.0.2/24"}, []string{"a 10.0.0.1/24", "b 10.0.0.2/24"}, nil},
		"loopback and link-local":    {[]string{"a 127.0.0.1/8 fe80::1/64"}, []string{"a 127.0.0.2/8 fe80::2/64"}, nil},
		"a subnet on one side alone": {[]string{"a 10.0.0.1/24"}, []string{"a 10.9.0.2/0"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			assertEqual(t, "plan", c.expected, agreedPlan(t, parseDeviceList(c.roleDialer...), parseDeviceList(c.roleAcceptor...)))
		})
	}
}

func TestRailPlanIsBounded(t *testing.T) {
	var a, b []string
	for i := range maxDevices {
		a, b = append(a, fmt.Sprintf("eth%d 10.0.%[1]d.1/24", i)), append(b, fmt.Sprintf("eth%d 10.0.%[1]d.2/24", i))
	}
	assertEqual(t, "rails", maxRails-1, len(agreedPlan(t, parseDeviceList(a...), parseDeviceList(b...))))
}

func TestLargestDeviceListFitsOneExchange(t *testing.T) {
	device := strings.Repeat("x", 2*maxName) + strings.Repeat(" fd00::1/64", maxDevicePrefixes)
	body := parseDeviceList(slices.Repeat([]string{device}, maxDevices)...).encode()
	must(t, uct.CheckLength(len(body), uct.MaxExchange))
	_, err := decodeDeviceList(body)
	must(t, err)
}

func FuzzRailMessages(f *testing.F) {
	isOwnAttempt := parseDeviceList("*a 10.0.0.1/24", "b 10.0.1.1/24 fd00::1/64")
	f.Add(parseDeviceList("*a 10.0.0.2/24", "b fd00::2/64").encode())
	f.Add(encodeRailTokens(make([]railToken, 2)))
	f.Add(encodeOutcomes([]rail{{}, {err: errRailTimeout}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		if peerValue, err := decodeDeviceList(input); err != nil {
			assertError(t, err, status.ErrProtocol)
		} else {
			assertEqual(t, "the device list encoded again", input, peerValue.encode())
			for _, path := range agreedPlan(t, isOwnAttempt, peerValue) {
				assertEqual(t, "our device", "b", strings.Fields(path)[0])
			}
		}
		if railTokens, err := decodeRailTokens(input, 2); err != nil {
			assertError(t, err, status.ErrProtocol)
		} else {
			assertEqual(t, "the invitations encoded again", input, encodeRailTokens(railTokens))
		}
		if _, err := decodeOutcomes(input, 2); err != nil {
			assertError(t, err, status.ErrProtocol)
		}
	})
}
