// Package credit is credit-based flow control. Eager tagged messages, their RTS
// records and the byte stream each have a [Window] at the sender and an [Account] at the receiver.
package credit

// A Window is the credit that a sender has left.
type Window struct {
	available, limit int
}

// NewWindow returns a window with all of limit available.
func NewWindow(limit int) Window { return Window{limit, limit} }

// Available returns the credit that is left.
func (w *Window) Available() int { return w.available }

// Limit returns the credit of an idle sender.
func (w *Window) Limit() int { return w.limit }

// Covers reports whether cost is available.
func (w *Window) Covers(cost int) bool { return cost <= w.available }

// Debit spends cost, which the window must cover.
func (w *Window) Debit(cost int) { w.available -= cost }

// Restore adds credit that the receiver has returned. It reports false, and adds nothing, if that much was never spent.
func (w *Window) Restore(amount uint64) bool {
	if amount > uint64(w.limit-w.available) {
		return false
	}
	w.available += int(amount)
	return true
}

// An Account is the credit that a receiver has yet to return. Returning it a
// quarter of the window at a time keeps control records rare and the sender busy.
type Account struct {
	pending, threshold int
}

// NewAccount returns the account for a peer's window of that limit.
func NewAccount(limit int) Account { return Account{threshold: limit / 4} }

// Add records that a message which cost that much no longer occupies the receiver.
func (a *Account) Add(cost int) { a.pending += cost }

// Pending returns the credit that has not been returned.
func (a *Account) Pending() int { return a.pending }

// IsDue reports whether the pending credit should be returned now.
func (a *Account) IsDue() bool { return a.pending >= a.threshold }

// Take returns the pending credit, which the caller must send to the peer.
func (a *Account) Take() uint64 {
	pending := a.pending
	a.pending = 0
	return uint64(pending)
}
