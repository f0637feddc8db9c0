package trace

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/btf"
)

// A kernel resolves field offsets from the running kernel's BTF.
type kernel struct {
	types *btf.Spec
	err   error // names a field that was asked for, and is missing
}

func (k *kernel) findStruct(name string) *btf.Struct {
	types, _ := k.types.AnyTypesByName(name) // a missing one has no fields, which offset reports
	for _, t := range types {
		if s, ok := t.(*btf.Struct); ok {
			return s
		}
	}
	return &btf.Struct{}
}

// getFieldOffset returns the offset of a structure's field, whose name may differ between kernel versions.
func (k *kernel) getFieldOffset(structure string, names ...string) int32 {
	offset, found := findMember(k.findStruct(structure).Members, names)
	if !found {
		k.err = fmt.Errorf("this kernel's struct %s has no field %s", structure, names[0])
	}
	return offset
}

func (k *kernel) hasField(structure, name string) bool {
	_, found := findMember(k.findStruct(structure).Members, []string{name})
	return found
}

// findMember also looks inside unnamed structures and unions, as C does.
func findMember(members []btf.Member, names []string) (offset int32, found bool) {
	for _, m := range members {
		var inner []btf.Member
		switch t := m.Type.(type) {
		case *btf.Struct:
			inner = t.Members
		case *btf.Union:
			inner = t.Members
		}
		if m.Name == "" {
			offset, found = findMember(inner, names)
		} else {
			offset = 0
			found = m.BitfieldSize == 0 && slices.Contains(names, m.Name)
		}
		if found {
			return int32(m.Offset.Bytes()) + offset, true
		}
	}
	return 0, false
}
