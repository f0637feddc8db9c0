package stats

import (
	"errors"
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// What the event log may spend in a second. Later errors mostly follow from the first few.
const maxClockReads, maxErrorTexts = 4096, 8

func (r *Recorder) resetEventBudget() {
	r.clockReadsLeft = maxClockReads
	r.errorTextsLeft = maxErrorTexts
}

func teeToEventLog(log *zap.Logger, events *eventlog.Log) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey: "message", SkipLineEnding: true, ConsoleSeparator: " ", EncodeDuration: zapcore.StringDurationEncoder,
	})
	eventCore := zapcore.NewCore(encoder, zapcore.AddSync(eventWriter{events}), zap.DebugLevel)
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return zapcore.NewTee(core, eventCore) }))
}

type eventWriter struct{ events *eventlog.Log }

func (w eventWriter) Write(line []byte) (int, error) {
	w.events.Record(string(line))
	return len(line), nil
}

// EventLog returns the worker's event log, for the methods that any goroutine may call.
func (r *Recorder) EventLog() *eventlog.Log { return r.segment.EventLog }

// PlainLog returns the worker's log without the copy to the event log.
func (r *Recorder) PlainLog() *zap.Logger { return r.config.Log }

// RecordTransfer records a frequent event; see [eventlog.Log.RecordTransfer]. A worker
// that has used up its clock reads is so busy that the time of its last poll is close enough.
func (r *Recorder) RecordTransfer(format, peer string, size int, tag uint64) {
	if r.clockReadsLeft > 0 {
		r.clockReadsLeft--
		r.lastEventAt = sys.Now()
	}
	r.segment.EventLog.RecordTransfer(r.clockOffset+int64(max(r.lastEventAt, r.config.Loop.Now())), format, peer, size, tag)
}

// RecordRTS is RecordTransfer for an RTS, after which a single owner may well go and compute.
func (r *Recorder) RecordRTS(format, peer string, size int, tag uint64) {
	readsClock := r.clockReadsLeft > 0
	r.Counters.RendezvousSends.IncSingleWriter()
	r.RecordTransfer(format, peer, size, tag)
	if readsClock && r.config.SingleOwner {
		r.PublishIfCheap(r.lastEventAt)
	}
}

// RecordFailure records an operation that has completed with err.
func (r *Recorder) RecordFailure(err error) {
	switch {
	case err == io.EOF: //nolint:errorlint // never wrapped
	case errors.Is(err, status.ErrCanceled): // the normal effect of a deadline
		r.RecordTransfer("an operation was canceled", "", 0, 0)
	default:
		r.Counters.FailedOperations.Inc()
		r.RecordError("", err)
	}
}

// RecordError records the first few errors of each second.
func (r *Recorder) RecordError(prefix string, err error) {
	if r.errorTextsLeft > 0 {
		r.errorTextsLeft--
		r.segment.EventLog.Record(prefix + err.Error())
	}
}
