package sys

import (
	"encoding/binary"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// HasCarrier reports whether a network device is up and has a carrier. [net.FlagRunning] is not sufficient:
// it lags the carrier by up to a second, during which a new container's program may start.
func HasCarrier(nic *net.Interface) bool {
	if nic.Flags&net.FlagRunning != 0 {
		return true
	}
	if nic.Flags&net.FlagUp == 0 {
		return false
	}
	// After an error there are no messages, and the result is that of FlagRunning.
	table, _ := syscall.NetlinkRIB(unix.RTM_GETLINK, unix.AF_UNSPEC)
	messages, _ := syscall.ParseNetlinkMessage(table)
	for _, m := range messages {
		var link unix.IfInfomsg
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &link); err == nil && m.Header.Type == unix.RTM_NEWLINK && int(link.Index) == nic.Index {
			return link.Flags&(unix.IFF_LOWER_UP|unix.IFF_DORMANT) == unix.IFF_LOWER_UP
		}
	}
	return false
}
