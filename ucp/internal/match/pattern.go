// Package match pairs receives with tagged messages, oldest first.
//
// Both queues are plain lists while matches come in order, which is the usual
// case and costs a comparison. At the first match that is not near the front
// they are indexed by hash, one index for each distinct mask, so that matching
// time grows with the number of masks and not of entries.
package match

// A Pattern is what a receive accepts.
type Pattern struct {
	Tag    uint64
	Ignore uint64 // bits of the tag that do not matter
	Source uint64 // 0 for any
}

// Matches reports whether the pattern accepts a message.
func (p *Pattern) Matches(tag, source uint64) bool {
	return (p.Tag^tag)&^p.Ignore == 0 && (p.Source == 0 || p.Source == source)
}

// A mask is the parts of a tag and a source that a pattern compares.
type mask struct{ tag, source uint64 }

func (p *Pattern) mask() mask {
	if p.Source == 0 {
		return mask{^p.Ignore, 0}
	}
	return mask{^p.Ignore, ^uint64(0)}
}

// A key is equal for a pattern and for the messages that it accepts.
type key struct{ tag, source uint64 }

func (m mask) key(tag, source uint64) key { return key{tag & m.tag, source & m.source} }

// This many entries at the front are compared before an index is worth building.
const scanLimit = 8
