package monitor

import (
	"syscall"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

// symbolAt names the function at an address of a mapping, and gives the address that addr2line takes.
func symbolAt(m mapping, pc uint64) string {
	offset := pc - m.start + m.offset
	file, err := mapFile(m.path)
	if err != nil {
		return "offset " + formatHex(offset) + " in the file, which cannot be read: " + err.Error()
	}
	defer func() { _ = syscall.Munmap(file) }()
	address := file.getLinkAddress(offset)
	return file.findSymbol(address) + " (address " + formatHex(address) + " in the file)"
}

func mapFile(path string) (elf, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(fd) }()
	var stat syscall.Stat_t
	if err := syscall.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	return syscall.Mmap(fd, 0, int(stat.Size), syscall.PROT_READ, syscall.MAP_PRIVATE)
}

// elf is a little-endian ELF64 file, or a part of one. Whatever lies outside it reads as empty.
type elf []byte

// A field is an offset and a width, from elf(5).
type field struct{ offset, width uint64 }

var (
	segmentsOffset, segmentCount = field{32, 8}, field{56, 2}
	sectionsOffset, sectionCount = field{40, 8}, field{60, 2}

	segmentType, segmentOffset, segmentAddress, segmentLength = field{0, 4}, field{8, 8}, field{16, 8}, field{32, 8}
	sectionType, sectionOffset, sectionLength, sectionLink    = field{4, 4}, field{24, 8}, field{32, 8}, field{40, 4}
	symbolName, symbolInfo, symbolAddress, symbolLength       = field{0, 4}, field{4, 1}, field{8, 8}, field{16, 8}
)

const (
	segmentSize, sectionSize, symbolSize = 56, 64, 24

	loadSegment                = 1
	allSymbols, dynamicSymbols = 2, 11
	functionSymbol             = 2
	maxName                    = 1024
)

func (e elf) slice(offset, length uint64) elf {
	e = e[min(offset, uint64(len(e))):]
	return e[:min(length, uint64(len(e)))]
}

func (e elf) readField(f field) (n uint64) {
	for i, b := range e.slice(f.offset, f.width) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// getLinkAddress turns an offset in the file into the address that it was linked at.
func (e elf) getLinkAddress(offset uint64) uint64 {
	for s := e.slice(e.readField(segmentsOffset), e.readField(segmentCount)*segmentSize); len(s) >= segmentSize; s = s[segmentSize:] {
		if within := offset - s.readField(segmentOffset); s.readField(segmentType) == loadSegment && within < s.readField(segmentLength) {
			return s.readField(segmentAddress) + within
		}
	}
	return offset
}

// findSymbol does not fall back to the nearest symbol: in a stripped library that is usually wrong.
func (e elf) findSymbol(address uint64) string {
	sections := e.slice(e.readField(sectionsOffset), e.readField(sectionCount)*sectionSize)
	contents := func(section elf) elf {
		return e.slice(section.readField(sectionOffset), section.readField(sectionLength))
	}
	for table := sections; len(table) >= sectionSize; table = table[sectionSize:] {
		if kind := table.readField(sectionType); kind != allSymbols && kind != dynamicSymbols {
			continue
		}
		names := contents(sections.slice(table.readField(sectionLink)*sectionSize, sectionSize))
		for s := contents(table); len(s) >= symbolSize; s = s[symbolSize:] {
			if within := address - s.readField(symbolAddress); s.readField(symbolInfo)&0xf == functionSymbol && within < s.readField(symbolLength) {
				name, _, _ := bare.Cut(string(names.slice(s.readField(symbolName), maxName)), "\x00")
				return name + "+" + formatHex(within)
			}
		}
	}
	return "a function with no symbol"
}
