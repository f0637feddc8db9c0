package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxRange is the maximum number of names in one range of a [List].
const maxRange = 1024

// SplitList splits text at commas, and drops spaces around items and empty items.
func SplitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// A List selects by name: those in Names or, with Except, all the others.
type List struct {
	Names  []string
	Except bool
}

// Has reports whether the list selects name.
func (l List) Has(name string) bool { return slices.Contains(l.Names, name) != l.Except }

// ParseList parses "all", "a,b" or "^a,b", which is all but a and b.
// The item eth[0-2] stands for eth0, eth1 and eth2.
func ParseList(text string) (List, error) {
	list := List{Except: strings.HasPrefix(strings.TrimSpace(text), "^")}
	all := false
	for _, item := range SplitList(text) {
		item, negated := strings.CutPrefix(item, "^")
		if negated && !list.Except {
			return List{}, errors.New("^ goes at the start, where it negates the whole list")
		}
		names, err := expandRange(strings.TrimSpace(item))
		if err != nil {
			return List{}, err
		}
		all = all || strings.EqualFold(names[0], "all")
		list.Names = append(list.Names, names...)
	}
	switch {
	case len(list.Names) == 0 || slices.Contains(list.Names, ""):
		return List{}, errors.New("a name is missing")
	case all && list.Except:
		return List{}, errors.New("^all selects nothing")
	case all:
		return List{Except: true}, nil
	}
	return list, nil
}

var rangeItem = regexp.MustCompile(`^([^\[\]]*)\[(\d{1,9})-(\d{1,9})\]([^\[\]]*)$`)

func expandRange(item string) (names []string, err error) {
	if !strings.ContainsAny(item, "[]") {
		return []string{item}, nil
	}
	parts := rangeItem.FindStringSubmatch(item)
	if parts == nil {
		return nil, fmt.Errorf("%q is not a range such as eth[0-3]", item)
	}
	first, _ := strconv.Atoi(parts[2])
	last, _ := strconv.Atoi(parts[3])
	if last < first || last-first >= maxRange {
		return nil, fmt.Errorf("the range %q must be ascending and have at most %d names", item, maxRange)
	}
	for n := first; n <= last; n++ {
		names = append(names, parts[1]+strconv.Itoa(n)+parts[4])
	}
	return names, nil
}

// ParseKeyed splits a list such as "8k,inter:1M" into one value for each of keys. An
// item without a key stands for the keys that have none, as fallback does otherwise.
func ParseKeyed(text, fallback string, keys ...string) ([]string, error) {
	valuesByKey := map[string]string{}
	for _, item := range SplitList(text) {
		key := ""
		value := item
		if before, after, found := strings.Cut(item, ":"); found {
			var err error
			if key, err = ParseChoice(before, keys...); err != nil {
				return nil, fmt.Errorf("the key %w", err)
			}
			value = strings.TrimSpace(after)
		}
		if earlier, duplicate := valuesByKey[key]; duplicate {
			return nil, fmt.Errorf("%q and %q set the same key", earlier, value)
		}
		valuesByKey[key] = value
	}
	if value, ok := valuesByKey[""]; ok {
		fallback = value
	}
	values := make([]string, len(keys))
	for i, key := range keys {
		value, ok := valuesByKey[key]
		if !ok {
			value = fallback
		}
		values[i] = value
	}
	return values, nil
}
