package blocks

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// Layouts collects the layouts that some blocks need, and that the database may lack.
type Layouts struct {
	// IsStored reports whether the database is known to have a layout.
	IsStored func(key int64) bool

	byKey map[int64]sectionLayout
}

type sectionLayout struct {
	section *Section
	*Layout
}

func (l *Layouts) add(section *Section, layout *Layout) {
	if _, added := l.byKey[layout.Key]; added || l.IsStored(layout.Key) {
		return
	}
	if l.byKey == nil {
		l.byKey = map[int64]sectionLayout{}
	}
	l.byKey[layout.Key] = sectionLayout{section: section, Layout: layout.clone()}
}

// Reset empties the collection.
func (l *Layouts) Reset() { l.byKey = nil }

// Keys returns the layouts' keys, in order.
func (l *Layouts) Keys() []int64 { return slices.Sorted(maps.Keys(l.byKey)) }

// Describe returns the section and the frame of one of the layouts.
func (l *Layouts) Describe(key int64) (*Section, Frame) {
	return l.byKey[key].section, l.byKey[key].Frame
}

// Write writes the rows of those of some layouts that belong to a section, one for each place.
func (l *Layouts) Write(w *pgcopy.Buffer, section *Section, keys []int64) {
	for _, key := range keys {
		layout := l.byKey[key]
		if layout.section != section {
			continue
		}

		for i := range layout.Places {
			place := &layout.Places[i]
			w.Row()
			w.Int("layout", key)
			w.Time("starts", layout.StartsUS)
			w.SmallInt("present_at", place.PresentAt)
			w.SmallInt("odd_at", place.OddAt)
			w.Bool("imported", layout.Imported)
			w.Bool("packed", layout.Packed)
			writeSubject(w, section, &place.Subject)
			writeEncodings(w, section, place.Encodings)
		}
	}
}

// LayoutTable names the table of the section's layouts.
func (s *Section) LayoutTable() string { return s.Name + "_layouts" }

func writeSubject(w *pgcopy.Buffer, section *Section, s *Subject) {
	text := func(column string, value sql.NullString) {
		if value.Valid {
			w.OptionalText(column, &value.String)
		} else {
			w.Null(column)
		}
	}

	switch section {
	case GPUs:
		w.Int("device", s.Key)
		text("other_health", s.OtherHealth)

	case Owners:
		w.Int("holding", s.Key)
		if s.ProcessID.Valid {
			w.Int("process_id", s.ProcessID.Int64)
		} else {
			w.Null("process_id")
		}

	default:
		w.Text("node", s.Node)
		text("gpu_id", s.GPUID)
		text("parent_gpu_id", s.ParentGPUID)
		text("workload", s.Workload)
		w.Bool("simulated", s.Simulated)
		if section == Series {
			text("other_health", s.OtherHealth)
		} else {
			w.Strings("readings", s.readingKeys())
		}
	}
}

// keySeparator joins the keys in Subject.Readings. No text in PostgreSQL has it.
const keySeparator = "\x00"

// JoinReadings returns what Subject.Readings holds for the keys, which must be texts that PostgreSQL can hold.
func JoinReadings(keys []string) string { return strings.Join(keys, keySeparator) }

func (s *Subject) readingKeys() []string { return strings.Split(s.Readings, keySeparator) }

// writeEncodings counts positions from 1, as SQL's substring does. It writes null for what is usual.
func writeEncodings(w *pgcopy.Buffer, section *Section, encodings []Encoding) {
	if section == Further {
		pgcopy.SmallInts(w, "ats", encodings, func(e *Encoding) *int { return new(e.At + 1) })
		pgcopy.SmallInts(w, "widths", encodings, func(e *Encoding) *int { return &e.Width })
		pgcopy.Ints(w, "steps", encodings, func(e *Encoding) *int64 { return &e.Step })
		pgcopy.Ints(w, "bases", encodings, func(e *Encoding) *int64 { return &e.Base })
		return
	}

	for i, encoding := range encodings {
		field := section.Fields[i]
		columns := encodingColumns[field]
		w.SmallInt(columns.at, encoding.At+1)
		if encoding.Grid == field.Usual {
			w.Null(columns.width)
			w.Null(columns.step)
			w.Null(columns.base)
			continue
		}
		w.SmallInt(columns.width, encoding.Width)
		w.Int(columns.step, encoding.Step)
		w.Int(columns.base, encoding.Base)
	}
}

// encodingSQL has a piece of SQL for each number of an Encoding.
type encodingSQL struct {
	at    string
	width string
	step  string
	base  string
}

// encodingColumns names the columns of a layout that hold each field's encoding.
var encodingColumns = func() map[*Field]encodingSQL {
	columns := map[*Field]encodingSQL{}
	for _, f := range slices.Concat(GPUs.Fields, Owners.Fields, Series.Fields) {
		columns[f] = encodingSQL{at: f.Name + "_at", width: f.Name + "_width", step: f.Name + "_step", base: f.Name + "_base"}
	}
	return columns
}()

// encodingOf reads a field's encoding from the layout l.
func encodingOf(f *Field) encodingSQL {
	columns := encodingColumns[f]
	return encodingSQL{
		at:    "l." + columns.at,
		width: fmt.Sprintf("coalesce(l.%s, %d)", columns.width, f.Usual.Width),
		step:  fmt.Sprintf("coalesce(l.%s, %d)", columns.step, f.Usual.Step),
		base:  fmt.Sprintf("coalesce(l.%s, %d)", columns.base, f.Usual.Base),
	}
}

// StoredPlace is a row that LayoutQuery returns.
type StoredPlace struct {
	Layout    int64
	PresentAt int
	OddAt     int

	Key         int64
	ProcessID   sql.NullInt64
	Node        string
	GPUID       sql.NullString
	ParentGPUID sql.NullString
	Workload    sql.NullString
	OtherHealth sql.NullString
	Readings    []string
	Simulated   bool

	Ats    []int16
	Widths []int16
	Steps  []int64
	Bases  []int64
}

// subjectQueries select a StoredPlace's fields from Key to Simulated.
var subjectQueries = map[*Section]string{
	GPUs: `l.device, NULL::bigint, coalesce((SELECT node FROM gpuyard_store.devices WHERE key = l.device), ''),
		NULL, NULL, NULL, l.other_health, NULL::text[], false`,
	Owners: `l.holding, l.process_id, coalesce((SELECT node FROM gpuyard_store.holdings WHERE key = l.holding), ''),
		NULL, NULL, NULL, NULL, NULL::text[], false`,
	Further: `0, NULL::bigint, l.node, l.gpu_id, l.parent_gpu_id, l.workload, NULL, l.readings, l.simulated`,
	Series:  `0, NULL::bigint, l.node, l.gpu_id, l.parent_gpu_id, l.workload, l.other_health, NULL::text[], l.simulated`,
}

// LayoutQuery selects the places of the layouts with the keys $1.
func (s *Section) LayoutQuery() string {
	encodings := "l.ats, l.widths, l.steps, l.bases"
	if s != Further {
		var ats, widths, steps, bases []string
		for _, field := range s.Fields {
			e := encodingOf(field)
			ats = append(ats, e.at)
			widths = append(widths, e.width)
			steps = append(steps, e.step)
			bases = append(bases, e.base)
		}
		encodings = fmt.Sprintf("ARRAY[%s], ARRAY[%s], ARRAY[%s], ARRAY[%s]",
			strings.Join(ats, ", "), strings.Join(widths, ", "), strings.Join(steps, ", "), strings.Join(bases, ", "))
	}

	return fmt.Sprintf(`SELECT l.layout, l.present_at, l.odd_at, %s, %s
		FROM gpuyard_store.%s l WHERE l.layout = ANY ($1) ORDER BY l.layout, l.present_at`,
		subjectQueries[s], encodings, s.LayoutTable())
}

// Restore adds a stored place to a layout of the section, which can then Decode it.
func (l *Layout) Restore(section *Section, stored *StoredPlace) {
	place := Place{
		Subject: Subject{
			Key:         stored.Key,
			ProcessID:   stored.ProcessID,
			Node:        stored.Node,
			GPUID:       stored.GPUID,
			ParentGPUID: stored.ParentGPUID,
			Workload:    stored.Workload,
			OtherHealth: stored.OtherHealth,
			Readings:    JoinReadings(stored.Readings),
			Simulated:   stored.Simulated,
		},
		Fields:    section.Fields,
		Encodings: make([]Encoding, len(stored.Ats)),
		PresentAt: stored.PresentAt,
		OddAt:     stored.OddAt,
	}
	for _, key := range stored.Readings {
		place.Fields = append(place.Fields, FurtherField(key))
	}

	l.bits = max(l.bits, place.PresentAt+1)
	for i := range place.Encodings {
		grid := Grid{Width: int(stored.Widths[i]), Step: stored.Steps[i], Base: stored.Bases[i]}
		place.Encodings[i] = Encoding{At: int(stored.Ats[i]) - 1, Grid: grid}
		l.bits = max(l.bits, place.Encodings[i].At+grid.Width)
	}

	l.Key = stored.Layout
	l.Places = append(l.Places, place)
}
