package region

import (
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
)

// A peer or a driver can vary an error's text, so the number of distinct causes that are logged is bounded.
const maxFallbackCauses = 8

// fallbackCauses is the set of causes that a domain has logged.
type fallbackCauses struct {
	mu    sync.Mutex
	texts []string
}

// add reports whether cause is new. Addresses and lengths make no new cause.
func (f *fallbackCauses) add(cause error) bool {
	words := slices.DeleteFunc(strings.Fields(cause.Error()), func(word string) bool { return strings.ContainsAny(word, "0123456789") })
	text := strings.Join(words, " ")
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.texts) == maxFallbackCauses || slices.Contains(f.texts, text) {
		return false
	}
	f.texts = append(f.texts, text)
	return true
}

// LogStagingFallback logs why the domain could not take device memory of a type that it supports, once for each cause.
func (d *Domain) LogStagingFallback(log *zap.Logger, cause error) {
	if d.fallbackCauses.add(cause) {
		log.Warn("device memory is staged through host memory, which is slower", zap.String("transport", d.Name), zap.Error(cause))
	}
}
