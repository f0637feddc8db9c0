// Package help formats the commands' help.
package help

import (
	"strings"

	"github.com/spf13/pflag"
)

// Flags lists the flags, one a line.
func Flags(flags *pflag.FlagSet) string {
	const boolSuffix = "[=true|false]" // which pflag puts after every switch
	return strings.ReplaceAll(flags.FlagUsages(), boolSuffix, strings.Repeat(" ", len(boolSuffix)))
}
