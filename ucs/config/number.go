package config

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The results of [ParseAutoInf] for "auto" and "inf".
const (
	Auto = -1
	Inf  = math.MaxInt
)

// ParseAutoInf parses "auto" as [Auto], "inf" as [Inf] and a number by parse.
func ParseAutoInf[T ~int | ~int64](text string, parse func(string) (T, error)) (T, error) {
	text = strings.TrimSpace(text)
	if text == "" || strings.ContainsAny(text[:1], "+-.0123456789") {
		return parse(text)
	}
	switch word, err := ParseChoice(text, "auto", "inf"); word {
	case "auto":
		return Auto, nil
	case "inf":
		return Inf, nil
	default:
		return 0, fmt.Errorf("expected a number or a keyword: %w", err)
	}
}

// ParseCount parses an integer from minimum to maximum.
func ParseCount(text string, minimum, maximum int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < minimum || n > maximum {
		return 0, fmt.Errorf("expected an integer from %d to %d", minimum, maximum)
	}
	return n, nil
}

type unit struct {
	name  string
	scale int64
}

var (
	sizeUnits = []unit{
		{"k", 1 << 10}, {"m", 1 << 20}, {"g", 1 << 30}, {"t", 1 << 40}, {"b", 1},
		{"kb", 1 << 10}, {"mb", 1 << 20}, {"gb", 1 << 30}, {"tb", 1 << 40},
		{"kib", 1 << 10}, {"mib", 1 << 20}, {"gib", 1 << 30}, {"tib", 1 << 40},
	}
	timeUnits = []unit{{"s", 1e9}, {"ms", 1e6}, {"us", 1e3}, {"ns", 1}, {"m", 60e9}, {"h", 3600e9}}

	numberAndUnit = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)\s*(\pL*)$`)
)

// ParseSize parses a number of bytes, such as 512, 8k, 1.5M or 4 GiB. Units are powers of 1024.
func ParseSize(text string) (int, error) {
	n, err := parseQuantity(text, sizeUnits, 1, "a size such as 512, 8k or 1M")
	return int(n), err
}

// ParseDuration parses a time such as 500ms, 1.5m or 20, which is seconds.
func ParseDuration(text string) (time.Duration, error) {
	n, err := parseQuantity(text, timeUnits, int64(time.Second), "a time such as 500ms, 5s or 1m")
	return time.Duration(n), err
}

// parseQuantity parses a number and a unit exactly, and rounds down.
func parseQuantity(text string, units []unit, scale int64, example string) (int64, error) {
	parts := numberAndUnit.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, errors.New("expected " + example)
	}
	if parts[2] != "" {
		names := make([]string, len(units))
		scales := map[string]int64{}
		for i, u := range units {
			names[i] = u.name
			scales[u.name] = u.scale
		}
		name, err := ParseChoice(parts[2], names...)
		if err != nil {
			return 0, fmt.Errorf("the unit %w", err)
		}
		scale = scales[name]
	}
	if number, ok := new(big.Rat).SetString(parts[1]); ok {
		n := new(big.Int).Mul(number.Num(), big.NewInt(scale))
		if n.Quo(n, number.Denom()).IsInt64() {
			return n.Int64(), nil
		}
	}
	return 0, errors.New("the number is too large")
}

// FormatSize writes size in the largest unit that divides it, such as 8K. [ParseSize] reads that back.
func FormatSize(size int) string {
	suffix := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size = size / 1024
		suffix = next
	}
	return strconv.Itoa(size) + suffix
}

// FormatDuration writes d in the largest unit up to seconds that divides it, such as 90s. [ParseDuration] reads that back.
func FormatDuration(d time.Duration) string {
	suffix := "ns"
	for _, next := range []string{"us", "ms", "s"} {
		if d%1000 != 0 {
			break
		}
		d = d / 1000
		suffix = next
	}
	return strconv.FormatInt(int64(d), 10) + suffix
}
