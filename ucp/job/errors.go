package job

import (
	"context"
	"fmt"
	"strings"

	"github.com/gocx-project/gocx/ucp"
)

// The most runs of ranks that an error's text lists.
const maxListedRuns = 16

// A MissingError names the ranks that had not reached Join, Barrier or Finish when the wait ended.
type MissingError struct {
	// Ranks is in ascending order.
	Ranks []int
	// Unseen counts further ranks that may be missing too. Until all have joined, a rank
	// under PMI sees only its own host, and one that cannot reach the root sees nobody.
	Unseen int

	cause error // of this process's own wait ending; nil if another's did
}

// Error lists the ranks.
func (e *MissingError) Error() string {
	text := listRanks(e.Ranks) + " did not arrive"
	switch {
	case len(e.Ranks) == 0:
		text = fmt.Sprintf("one or more of the %d ranks on other hosts did not arrive", e.Unseen)
	case e.Unseen > 0:
		text += fmt.Sprintf(", and %d more cannot be seen from here", e.Unseen)
	}
	if e.cause == nil {
		return text + " before another rank timed out or was canceled"
	}
	return text + ": " + e.cause.Error()
}

// Unwrap returns [ucp.ErrUnreachable], and the context's error if it was this process's that ended.
func (e *MissingError) Unwrap() []error {
	if e.cause == nil {
		return []error{ucp.ErrUnreachable}
	}
	return []error{ucp.ErrUnreachable, e.cause}
}

// listRanks writes ascending ranks as in "ranks 1, 4-7".
func listRanks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < maxListedRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := fmt.Sprint(ranks[0])
		if n > 1 {
			run += fmt.Sprint("-", ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d others", len(ranks))
	}
	return text
}

// canceledError is the error of a wait that ctx ended, as package ucp reports one.
func canceledError(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ucp.ErrCanceled, ctx.Err())
}

// stripPrefix readies an error of package ucp to be wrapped in another OpError, which would repeat "gocx:".
func stripPrefix(err error) error {
	if op, ok := err.(*ucp.OpError); ok { //nolint:errorlint // only the outermost has the prefix in front
		return fmt.Errorf("%s: %w", strings.TrimSpace(op.Op+" "+op.Peer), op.Err)
	}
	return err
}
