package rc

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// explainResourceError explains why the kernel would not make something, by the limit if there is one.
func explainResourceError(what string, err error) error {
	bytes, limited := memlockLimit()
	switch {
	case errors.Is(err, status.ErrLimit):
		return err
	case limited && (errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EPERM)):
		return fmt.Errorf("%w: %s: locked memory is limited to %d KiB (ulimit -l): %w", status.ErrLimit, what, bytes>>10, err)
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w: %s: out of memory, of the adapter's resources, or of locked memory (ulimit -l): %w", status.ErrLimit, what, err)
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		return fmt.Errorf("%s: %w", what, sys.AnnotateFDLimit(err))
	}
	return fmt.Errorf("%w: %s: %w", status.ErrUnsupported, what, err)
}

// A diagnosis describes a completion's status, and what to check.
type diagnosis struct {
	text, check string
	kind        error // besides status.ErrPeerLost
}

const checkKernelLog = "the kernel's log and the adapter's firmware"

var diagnoses = map[verbs.WCStatus]diagnosis{
	verbs.StatusLocalLength:     {"local length error", "that the peer is gocx: a message was longer than its buffer", nil},
	verbs.StatusLocalOperation:  {"local queue pair operation error", checkKernelLog + ", and for memory corruption: the adapter could not use the work request", nil},
	verbs.StatusLocalProtection: {"local protection error", "that the local buffer stayed mapped and its region open; for GPU memory, that PCIe ACS and the IOMMU allow peer-to-peer access", status.ErrBadAddress},
	verbs.StatusFlushed:         {"work request flushed", "the peer's errors: the queue pair had already stopped", nil},
	verbs.StatusWindowBind:      {"memory window bind error", checkKernelLog, nil},
	verbs.StatusBadResponse:     {"bad response", "the firmware of both adapters", nil},
	verbs.StatusLocalAccess:     {"local access error", "that the local buffer is writable and its region open", status.ErrBadAddress},
	verbs.StatusRemoteInvalid:   {"remote invalid request", "that the peer's adapter has this operation, and that both ports have one MTU", nil},
	verbs.StatusRemoteAccess:    {"remote access error", "that the peer had not closed the region or given up the send", status.ErrAccess},
	verbs.StatusRemoteOperation: {"remote operation error", "the peer's kernel log: its adapter could not reach its own memory", nil},
	verbs.StatusRetries:         {"transport retries exceeded", "that the peer is alive, the cables and switches, the MTU on the way, and on RoCE the GID (IB_GID_INDEX) and flow control", nil},
	verbs.StatusRNRRetries:      {"receiver-not-ready retries exceeded", "that the peer's worker makes progress", nil},
	verbs.StatusRemoteAborted:   {"aborted by the remote side", "the peer's errors", nil},
	verbs.StatusFatal:           {"fatal error", checkKernelLog, nil},
}

var eventTexts = map[verbs.EventType]string{
	verbs.EventQPFatal:       "the queue pair failed; check " + checkKernelLog,
	verbs.EventQPBadRequest:  "the peer sent an invalid request",
	verbs.EventQPAccessError: "the peer used a key that is wrong or whose region was closed",
	verbs.EventDeviceFatal:   "the adapter failed; check " + checkKernelLog,
}

// A lostError ends an endpoint.
type lostError struct {
	text string
	kind error // may be nil
}

func (e *lostError) Error() string { return status.ErrPeerLost.Error() + ": " + e.text }

//nolint:errorlint // this is the comparison that errors.Is asks for
func (e *lostError) Is(kind error) bool { return kind == status.ErrPeerLost || kind == e.kind }

// A connectionID names a connection in errors.
type connectionID struct {
	port       *port
	peer       string
	qp, peerQP uint32
}

func (p *connectionID) String() string {
	return fmt.Sprintf("%s, queue pair %#x, to %s, queue pair %#x", p.port.name, p.qp, p.peer, p.peerQP)
}

func (p *connectionID) newLostError(what string) error {
	return &lostError{text: fmt.Sprintf("%s (%s)", what, p)}
}

// describeFailure returns the error for a failed completion.
func (p *connectionID) describeFailure(c *Completion, o *operation) *lostError {
	d, known := diagnoses[c.Status]
	if !known {
		d = diagnosis{text: "general error", check: checkKernelLog}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s (status %d, vendor code %#x) on %s", d.text, c.Status, c.Vendor, operationNames[o.kind])
	if o.local.Length > 0 {
		fmt.Fprintf(&text, " of %d bytes", o.local.Length)
	}
	if o.local.Address != 0 {
		fmt.Fprintf(&text, ", local %#x lkey %#x", o.local.Address, o.local.LKey)
	}
	if o.target != (Target{}) {
		fmt.Fprintf(&text, ", remote %#x rkey %#x", o.target.Address, o.target.RKey)
	}
	fmt.Fprintf(&text, " (%s)", p)
	if now, err := p.port.context.QueryPort(p.port.number); err == nil && now.State != verbs.PortActive {
		fmt.Fprintf(&text, "; the port is %s", now.State)
	}
	return &lostError{text.String() + "; check " + d.check, d.kind}
}
