package blocks

import (
	"slices"
)

// Encoder turns the samples of one instant into parts, knowing nothing of other instants. Samples of the same subjects
// nearly always get the same layout. The zero value is ready, and its memory is used again.
type Encoder struct {
	layout    Layout
	encodings []Encoding
	content   []byte
}

// placesPerPart bounds what must be stored again when one of a node's many subjects comes or goes.
const placesPerPart = 32

// Encode appends the parts that hold the samples. It adds their layouts to needed, unless that says they are stored.
func (e *Encoder) Encode(parts []Part, section *Section, frame Frame, samples []Sample, needed *Layouts) []Part {
	for len(samples) > 0 {
		layout := e.layOut(frame, samples)
		needed.add(section, layout)

		parts = slices.Grow(parts, 1)[:len(parts)+1]
		part := &parts[len(parts)-1]
		part.reset(layout)
		for i := range layout.Places {
			part.put(&layout.Places[i], samples[i].Values)
		}
		samples = samples[len(layout.Places):]
	}
	return parts
}

// layOut returns a layout for as many of the first samples as a part should take.
func (e *Encoder) layOut(frame Frame, samples []Sample) *Layout {
	layout := &e.layout
	*layout = Layout{Frame: frame, Places: layout.Places[:0]}
	e.encodings = e.encodings[:0]

	for i := 0; i < min(len(samples), placesPerPart) && !layout.full(); i++ {
		sample := &samples[i]
		first := len(e.encodings)
		e.encodings = slices.Grow(e.encodings, len(sample.Values))[:first+len(sample.Values)]
		place := layout.addPlace(sample.Subject, sample.Fields, e.encodings[first:])

		for k, field := range sample.Fields {
			v := sample.Values[k]
			steady := field.Habit == Steady || field.Habit == MostlyZero && v.units == 0

			switch {
			case v.form == exact && (steady || !field.canBeOdd(v)):
				place.Encodings[k] = constant(place.PresentAt, v.units)
			case v.form == null && (field.Habit == Optional || field.Habit == Rising):
				place.Encodings[k] = layout.reserve(Grid{})
			case v.form == exact && field.Habit == Rising:
				place.Encodings[k] = layout.reserve(field.Usual.reaching(v.units))
			case field.Habit == Shared && i > 0 && v == samples[0].Values[k]:
				place.Encodings[k] = layout.Places[0].Encodings[k]
			default:
				place.Encodings[k] = layout.reserve(field.Usual)
			}
		}
	}

	e.content = layout.setKey(e.content)
	return layout
}
