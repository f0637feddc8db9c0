// Package stats holds counters that can be read while they count.
//
// Counters are plain fields of a struct, named by their tags:
//
//	type counters struct {
//		Sent stats.Counter `stat:"sent" help:"Messages sent."`
//	}
package stats

import (
	"cmp"
	"reflect"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
)

// A Counter is monotonic. It is safe for concurrent use, and its zero value is ready.
type Counter struct{ value uint64 }

// Add adds n.
func (c *Counter) Add(n uint64) { atomic.AddUint64(&c.value, n) }

// Inc adds one.
func (c *Counter) Inc() { c.Add(1) }

// IncSingleWriter adds one to a counter that has one writer at a time, without the cost of an atomic addition.
func (c *Counter) IncSingleWriter() { memory.StoreRelease(&c.value, c.Load()+1) }

// Load returns the count.
func (c *Counter) Load() uint64 { return atomic.LoadUint64(&c.value) }

// A Sample is a counter's value at one moment.
type Sample struct {
	Name, Help string
	Value      uint64
}

// A NamedCounter is a counter with its name and description.
type NamedCounter struct {
	Name, Help string
	*Counter
}

// Snapshot reads the counters of [List], one after another and not at one instant.
func Snapshot[T any](counters *T) (samples []Sample) {
	for _, c := range List(counters) {
		samples = append(samples, Sample{c.Name, c.Help, c.Load()})
	}
	return samples
}

// List returns the exported [Counter] fields of a struct and of the structs
// nested in it, in the order declared. A counter without a stat tag goes by its
// field's name, and a stat tag on a nested struct prefixes the names within it.
func List[T any](counters *T) []NamedCounter {
	return appendNamed(nil, "", reflect.ValueOf(counters).Elem())
}

func appendNamed(list []NamedCounter, prefix string, group reflect.Value) []NamedCounter {
	for field, value := range group.Fields() {
		name := field.Tag.Get("stat")
		switch {
		case field.Type == reflect.TypeFor[Counter]():
			if value.CanInterface() {
				counter, _ := reflect.TypeAssert[*Counter](value.Addr())
				list = append(list, NamedCounter{prefix + cmp.Or(name, field.Name), field.Tag.Get("help"), counter})
			}
		case value.Kind() != reflect.Struct:
		case name == "":
			list = appendNamed(list, prefix, value)
		default:
			list = appendNamed(list, prefix+name+"_", value)
		}
	}
	return list
}
