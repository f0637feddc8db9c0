package main

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"unicode/utf8"
)

var textColumns = regexp.MustCompile(`^(Cell|State|Cells|Against|Best settings|Implementation|Failure)$`)

// formatTable returns a Markdown section, or "" if rows is empty. Columns are padded for terminals.
func formatTable(title, note string, header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	rows = append([][]string{header, nil}, rows...)
	lines := make([]string, len(rows))
	for column, name := range header {
		width := 3
		for _, row := range rows {
			if row != nil {
				width = max(width, utf8.RuneCountInString(row[column]))
			}
		}
		rule := strings.Repeat("-", width-1) + ":"
		if textColumns.MatchString(name) {
			rule, width = strings.Repeat("-", width), -width
		}
		for i, row := range rows {
			text := rule
			if row != nil {
				text = row[column]
			}
			lines[i] += fmt.Sprintf("| %*s ", width, text)
		}
	}
	if note != "" {
		note += "\n\n"
	}
	return "\n## " + title + "\n\n" + note + strings.Join(lines, "|\n") + "|\n"
}

var padding = regexp.MustCompile(`( ) +|(---)-+`)

// removePadding halves the size of a report that is written to a file.
func removePadding(markdown string) string { return padding.ReplaceAllString(markdown, "$1$2") }

func formatNanoseconds(ns float64) string {
	if ns < 100 {
		return formatNumber(ns, 1)
	}
	return formatNumber(ns, 0)
}

func formatNumber(v float64, decimals int) string {
	if math.IsNaN(v) {
		return "-"
	}
	return fmt.Sprintf("%.*f", decimals, v)
}
