package poll

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func expectReadable(t *testing.T, when string, fd int, expected bool) {
	t.Helper()
	n, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	}
	must(t, err)
	if (n > 0) != expected {
		t.Fatalf("%s: readable is %t", when, n > 0)
	}
}

func TestDescriptorIsReadableForSourcesAndWakes(t *testing.T) {
	l, _ := newTestLoop(t)
	stopTicks(l)
	m := addSocketSource(t, l, false)
	fd, err := l.Descriptor()
	must(t, err)
	for what, cause := range map[string]func(){"a source": m.sendByte, "Wake": func() { l.Wake(); l.Wake() }} {
		for !l.ArmDescriptor() {
			l.Progress()
		}
		expectReadable(t, "before "+what, fd, false)
		cause()
		expectReadable(t, "after "+what, fd, true)
		l.Progress()
		expectReadable(t, "after "+what+" and Progress", fd, false)
	}
}

func TestArmDescriptorKeepsAnEntryThatIsDue(t *testing.T) {
	l, _ := newTestLoop(t)
	m := addSocketSource(t, l, false)
	_, err := l.Descriptor()
	must(t, err)
	m.entry.ActivateDeferred()
	time.Sleep(2 * deferredDelay)
	if l.ArmDescriptor() {
		t.Fatal("armed, and the entry's wake-up is forgotten")
	}
	l.Progress()
	if !l.ArmDescriptor() {
		t.Fatal("not armed after the entry was polled")
	}
}
