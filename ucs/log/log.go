// Package log creates gocx's default zap logger.
package log

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

// ParseLevel takes UCX's level names, in any letter case. Blank means warn.
func ParseLevel(name string) (zapcore.Level, error) {
	name, err := config.ParseChoice(cmp.Or(strings.TrimSpace(name), "warn"),
		"fatal", "error", "warn", "diag", "info", "debug", "trace", "req", "data", "async", "func", "poll")
	switch name {
	case "fatal":
		return zap.FatalLevel, nil
	case "error":
		return zap.ErrorLevel, nil
	case "warn":
		return zap.WarnLevel, nil
	case "diag", "info":
		return zap.InfoLevel, nil
	default:
		return zap.DebugLevel, err
	}
}

// New returns a logger for a level in the syntax of [ParseLevel], and a function that closes its file.
//
// The file is "stderr" (also when blank), "stdout" or a path, in which %p stands
// for the process id and %h for the host name. A file is appended to. Each entry
// is one write of one line, which names the host and the process: line breaks
// and terminal controls in it are escaped.
func New(level, file string) (logger *zap.Logger, closeFile func(), err error) {
	minLevel, err := ParseLevel(level)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: log level: %w", status.ErrInvalid, err)
	}
	host, _ := os.Hostname()
	pid := strconv.Itoa(os.Getpid())
	out, closeFile, err := openOutput(strings.TrimSpace(file), strings.NewReplacer("%h", host, "%p", pid))
	if err != nil {
		return nil, nil, fmt.Errorf("%w: log file: %w", status.ErrInvalid, err)
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey:          "time",
		LevelKey:         "level",
		NameKey:          "name",
		MessageKey:       "message",
		SkipLineEnding:   true,
		ConsoleSeparator: " ",
		EncodeTime:       zapcore.TimeEncoderOfLayout("2006-01-02T15:04:05.000000Z07:00"),
		EncodeDuration:   zapcore.StringDurationEncoder,
		// The origin goes with the level, which even an entry written straight to the core has.
		EncodeLevel: func(level zapcore.Level, line zapcore.PrimitiveArrayEncoder) {
			line.AppendString(level.CapitalString() + " [" + host + ":" + pid + "] gocx:")
		},
	})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(lineWriter{out}), minLevel)), closeFile, nil
}

func openOutput(file string, placeholders *strings.Replacer) (io.Writer, func(), error) {
	switch strings.ToLower(file) {
	case "", "stderr":
		return os.Stderr, func() {}, nil
	case "stdout":
		return os.Stdout, func() {}, nil
	}
	path := placeholders.Replace(strings.TrimPrefix(file, "file:"))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	return f, func() { _ = f.Close() }, err
}

// lineWriter makes exactly one line of each entry, whatever text is in it.
type lineWriter struct{ out io.Writer }

func (w lineWriter) Write(entry []byte) (int, error) {
	if _, err := io.WriteString(w.out, status.Printable(string(entry))+"\n"); err != nil {
		return 0, err
	}
	return len(entry), nil
}
