package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// ParseChoice returns the word of valid that text spells, in any letter case. Its error names the nearest.
func ParseChoice(text string, valid ...string) (string, error) {
	text = strings.TrimSpace(text)
	if slices.Contains(valid, text) {
		return text, nil
	}
	nearest := ClosestMatch(text, valid)
	if !strings.EqualFold(text, nearest) {
		return "", fmt.Errorf("%q is unknown; the nearest valid value is %q", text, nearest)
	}
	return nearest, nil
}

// ClosestMatch returns the first word of valid with the smallest case-insensitive
// edit distance from text, or "" if valid is empty.
func ClosestMatch(text string, valid []string) string {
	if len(valid) == 0 {
		return ""
	}
	text = strings.ToLower(text)
	distance := func(word string) int { return levenshtein.ComputeDistance(text, strings.ToLower(word)) }
	return slices.MinFunc(valid, func(a, b string) int { return distance(a) - distance(b) })
}

var (
	yes = []string{"y", "yes", "on", "true", "1"}
	no  = []string{"n", "no", "off", "false", "0"}
)

// ParseBool parses y, yes, on, true or 1, and their opposites.
func ParseBool(text string) (bool, error) {
	word, err := ParseSwitch(text)
	return word == "y", err
}

// ParseSwitch returns "y" or "n" for what [ParseBool] takes, or the one of others that text spells.
func ParseSwitch(text string, others ...string) (string, error) {
	word, err := ParseChoice(text, slices.Concat(yes, no, others)...)
	switch {
	case slices.Contains(yes, word):
		return "y", nil
	case slices.Contains(no, word):
		return "n", nil
	}
	return word, err
}
