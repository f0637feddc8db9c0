package sys

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// AnnotateFDLimit wraps EMFILE and ENFILE in a [status.ErrLimit] that names the
// limit. It returns any other error unchanged.
func AnnotateFDLimit(err error) error {
	var limit unix.Rlimit
	switch {
	case errors.Is(err, status.ErrLimit):
	case errors.Is(err, unix.EMFILE) && unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil:
		return fmt.Errorf("%w: all %d descriptors are in use (ulimit -n): %w", status.ErrLimit, limit.Cur, err)
	case errors.Is(err, unix.ENFILE):
		return fmt.Errorf("%w: the system has no descriptors left (fs.file-max): %w", status.ErrLimit, err)
	}
	return err
}
