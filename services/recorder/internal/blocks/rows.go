package blocks

import (
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// ID is an event's id.
type ID = [16]byte

// DigestSize is the size of a Digest in a packed block.
const DigestSize = 8

// Digest is what a packed block keeps of an event's id. It has only to tell apart the events of one instant.
func Digest(id ID) uint64 { return xxh3.Hash(id[:]) }

// Rows collects blocks for one COPY.
type Rows struct {
	pgcopy.Buffer
	Table    *Table
	Imported bool
	Packed   bool

	encoder Encoder
	parts   [maxSections][]Part // for each section, those of the blocks in hand
}

// Add encodes samples of one section at a time, for the next blocks. The samples of one call share layouts.
func (r *Rows) Add(timeUS int64, section *Section, samples []Sample, needed *Layouts) {
	frame := Frame{StartsUS: section.spanAt(timeUS).startsUS, Imported: r.Imported, Packed: r.Packed}
	parts := &r.parts[r.Table.indexOf(section)]
	*parts = r.encoder.Encode(*parts, section, frame, samples, needed)
}

func (t *Table) indexOf(section *Section) int { return slices.Index(t.Sections, section) }

// WriteEvent writes what has been added as the blocks of one event. The first has its id, even if it has nothing else.
// Sort orders blocks by time and id, so that writers with the same events cannot deadlock.
func (r *Rows) WriteEvent(timeUS int64, id ID) {
	for block := range max(blocksFor(&r.parts), 1) {
		r.KeyedRow(timeUS, binary.BigEndian.Uint64(id[:]))
		if block == 0 {
			r.UUID("id", id)
		} else {
			r.Null("id")
		}
		r.writeBlock(timeUS, &r.parts, block)
	}
	emptyParts(&r.parts)
}

// writeBlock writes the columns that every block has, with the parts at one index.
func (r *Rows) writeBlock(timeUS int64, parts *[maxSections][]Part, index int) {
	r.Time("time", timeUS)
	r.Bool("imported", r.Imported)
	r.Bool("packed", r.Packed)

	for i, section := range r.Table.Sections {
		columns := partColumns[section]
		if index >= len(parts[i]) {
			r.Null(columns.Layout)
			r.Null(columns.Bits)
			r.Null(columns.Odd)
			continue
		}

		part := &parts[i][index]
		r.Int(columns.Layout, part.Layout)
		r.Bits(columns.Bits, part.Bits, part.Length)
		if len(part.Odd) == 0 {
			r.Null(columns.Odd)
		} else {
			pgcopy.Floats(&r.Buffer, columns.Odd, part.Odd, func(number **float64) *float64 { return *number })
		}
	}
}

// blocksFor counts the blocks that the parts need.
func blocksFor(parts *[maxSections][]Part) (count int) {
	for _, ofSection := range parts {
		count = max(count, len(ofSection))
	}
	return count
}

func emptyParts(parts *[maxSections][]Part) {
	for i := range parts {
		parts[i] = parts[i][:0]
	}
}

// PartColumns names a section's columns in a block.
type PartColumns struct {
	Layout string
	Bits   string
	Odd    string
}

// Columns names the section's columns in a block.
func (s *Section) Columns() PartColumns {
	return PartColumns{Layout: s.Name + "_layout", Bits: s.Name + "_bits", Odd: s.Name + "_odd"}
}

var partColumns = map[*Section]PartColumns{
	GPUs:    GPUs.Columns(),
	Owners:  Owners.Columns(),
	Further: Further.Columns(),
	Series:  Series.Columns(),
}
