package blocks

import (
	"database/sql"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"
)

// Subject is what a sample describes. Each section uses some of the fields, as writeSubject shows.
type Subject struct {
	Key         int64         // of a device or a holding
	ProcessID   sql.NullInt64 // null for an allocation
	Node        string        // which every section has, though some store it under their key
	GPUID       sql.NullString
	ParentGPUID sql.NullString
	Workload    sql.NullString
	OtherHealth sql.NullString // a state that has no code
	Readings    string         // the keys of further readings, from JoinReadings
	Simulated   bool
}

// Sample is a subject's values at one instant.
type Sample struct {
	Subject
	Fields []*Field
	Values []Value // for each of the fields
}

// Frame says which blocks a layout serves.
type Frame struct {
	StartsUS int64 // the start of its span
	Imported bool
	Packed   bool
}

// span is the time for which one section's layouts last.
type span struct {
	section  *Section
	startsUS int64
}

// spanAt returns the span that holds a time, which is after 1970.
func (s *Section) spanAt(timeUS int64) span {
	return span{section: s, startsUS: timeUS - timeUS%s.Span.Microseconds()}
}

// Layout describes the parts that name its key. It never changes once it has a key.
type Layout struct {
	Key int64
	Frame
	Places []Place

	bits   int // the length of a part
	values int // the fields of all the places
}

// Place is where a layout has one subject's sample.
type Place struct {
	Subject
	Fields    []*Field
	Encodings []Encoding // for each of the fields
	PresentAt int        // the bit that is set if the block has a sample here
	OddAt     int        // the index of the first field in the array of odd values, from 0
}

// A layout takes no more places once it has this many bits or values. That keeps a block within a page, whatever it
// holds, and a position within a smallint.
const (
	fullBits   = 12_000
	fullValues = 1_000
)

func (l *Layout) full() bool { return l.bits >= fullBits || l.values >= fullValues }

// addPlace appends a place, whose encodings the caller then sets. The result holds until the next call.
func (l *Layout) addPlace(subject Subject, fields []*Field, encodings []Encoding) *Place {
	l.Places = append(l.Places, Place{
		Subject:   subject,
		Fields:    fields,
		Encodings: encodings,
		PresentAt: l.bits,
		OddAt:     l.values,
	})
	l.bits++
	l.values += len(fields)
	return &l.Places[len(l.Places)-1]
}

// reserve gives a field the next bits.
func (l *Layout) reserve(grid Grid) Encoding {
	encoding := Encoding{At: l.bits, Grid: grid}
	l.bits += grid.Width
	return encoding
}

// setKey derives the key from the content, so that every recorder agrees on it without asking the database.
// It returns the buffer for the next call.
func (l *Layout) setKey(content []byte) []byte {
	content = binary.LittleEndian.AppendUint64(content[:0], uint64(l.StartsUS))
	content = append(content, bit(l.Imported), bit(l.Packed))

	for i := range l.Places {
		place := &l.Places[i]
		content = place.appendTo(content)
		content = binary.AppendUvarint(content, uint64(len(place.Encodings)))
		for _, e := range place.Encodings {
			content = append(content, byte(e.At), byte(e.At>>8), byte(e.Width))
			content = binary.LittleEndian.AppendUint64(content, uint64(e.Step))
			content = binary.LittleEndian.AppendUint64(content, uint64(e.Base))
		}
	}

	l.Key = int64(xxh3.Hash(content))
	return content
}

func (s *Subject) appendTo(content []byte) []byte {
	content = binary.LittleEndian.AppendUint64(content, uint64(s.Key))
	content = binary.LittleEndian.AppendUint64(content, uint64(s.ProcessID.Int64))
	content = append(content, bit(s.ProcessID.Valid), bit(s.Simulated),
		bit(s.GPUID.Valid), bit(s.ParentGPUID.Valid), bit(s.Workload.Valid), bit(s.OtherHealth.Valid))

	for _, text := range [...]string{s.Node, s.GPUID.String, s.ParentGPUID.String, s.Workload.String, s.OtherHealth.String, s.Readings} {
		content = binary.AppendUvarint(content, uint64(len(text)))
		content = append(content, text...)
	}
	return content
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// clone returns a copy that shares no memory with the Encoder that made the layout.
func (l *Layout) clone() *Layout {
	copied := *l
	copied.Places = slices.Clone(l.Places)
	for i := range copied.Places {
		place := &copied.Places[i]
		place.Fields = slices.Clone(place.Fields)
		place.Encodings = slices.Clone(place.Encodings)
	}
	return &copied
}
