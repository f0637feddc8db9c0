package match

import "iter"

// All yields the receives, which must not change meanwhile. The indexed ones, which are older, come first and in no order.
func (p *Posted[T]) All() iter.Seq[*Receive[T]] {
	return func(yield func(*Receive[T]) bool) {
		for i := range p.tables {
			for _, first := range p.tables[i].slots {
				for ; first != nil; first = first.chain {
					for n, more := first, true; more; n, more = n.next, n.next != first {
						if !yield(n.owner) {
							return
						}
					}
				}
			}
		}
		for r := p.first; r != nil && yield(r); {
			r = r.next
		}
	}
}
