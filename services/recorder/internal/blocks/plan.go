package blocks

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"
)

// Plan packs the samples that a Survey has seen, an instant at a time. Nodes that sample at the same instants form
// groups, and a group has one block for each instant unless it needs more.
//
// It takes samples that the survey did not see too, at the cost of a block of their own.
type Plan struct {
	Rows   Rows
	places map[spanned]plannedPlace

	// The instant in hand.
	timeUS int64
	active []*group // those with a sample
	ids    []byte
}

type plannedPlace struct {
	layout *plannedLayout
	index  int
}

type plannedLayout struct {
	Layout
	group *group
}

// group is some nodes that share blocks.
type group struct {
	parts [maxSections][]Part // of the instant in hand
}

// groupBits is the size from which a group takes no more nodes. Smaller blocks spend more on each row's header and
// index entries, and larger ones leave more of each page empty.
const groupBits = 1500 * 8

// Plan returns a plan for the surveyed samples, to be written to a table.
func (s *Survey) Plan(table *Table, imported bool) *Plan {
	p := &Plan{
		Rows:   Rows{Table: table, Imported: imported, Packed: true},
		places: map[spanned]plannedPlace{},
	}

	nodes := slices.SortedFunc(maps.Values(s.nodes), compareNodes)
	for len(nodes) > 0 {
		count := 1
		size := nodes[0].bits()
		for count < len(nodes) && size < groupBits && nodes[count].beat() == nodes[0].beat() {
			size += nodes[count].bits()
			count++
		}
		p.layOut(nodes[:count])
		nodes = nodes[count:]
	}
	return p
}

// beat is the same for nodes that sample at the same instants.
type beat struct {
	stepUS  int64
	phaseUS int64
	alone   string // the name of a node whose instants are its own
}

// shortestBeat tells a common step from what jitter leaves by chance.
const shortestBeat = 10 * time.Millisecond

func (n *nodeSurvey) beat() beat {
	switch {
	case n.instants == 1:
		return beat{phaseUS: n.firstUS}
	case n.stepUS < shortestBeat.Microseconds():
		return beat{alone: n.name}
	default:
		return beat{stepUS: n.stepUS, phaseUS: n.firstUS % n.stepUS}
	}
}

// compareNodes puts nodes of one beat together, and among those the ones that were there for the same time.
func compareNodes(x, y *nodeSurvey) int {
	first, second := x.beat(), y.beat()
	return cmp.Or(
		cmp.Compare(first.alone, second.alone),
		cmp.Compare(first.stepUS, second.stepUS),
		cmp.Compare(first.phaseUS, second.phaseUS),
		cmp.Compare(x.firstUS, y.firstUS),
		cmp.Compare(x.lastUS, y.lastUS),
		cmp.Compare(x.name, y.name),
	)
}

// bits estimates what the node adds to a block.
func (n *nodeSurvey) bits() int {
	ofSpan := map[span]int{}
	widest := map[*Section]int{}

	for _, subject := range n.inOrder {
		key := subject.span
		ofSpan[key]++
		for _, values := range subject.ranges {
			ofSpan[key] += values.grid().Width
		}
		widest[key.section] = max(widest[key.section], ofSpan[key])
	}

	sum := DigestSize * 8
	for _, size := range widest {
		sum += size
	}
	return sum
}

// layOut gives a place to each subject of one group's nodes.
func (p *Plan) layOut(nodes []*nodeSurvey) {
	open := map[span]*plannedLayout{}
	var all []*plannedLayout
	shared := &group{}

	for _, node := range nodes {
		for _, subject := range node.inOrder {
			key := subject.span
			layout := open[key]
			if layout == nil || layout.full() {
				frame := Frame{StartsUS: key.startsUS, Imported: p.Rows.Imported, Packed: true}
				layout = &plannedLayout{Layout: Layout{Frame: frame}, group: shared}
				open[key] = layout
				all = append(all, layout)
			}

			p.places[subject.spanned] = plannedPlace{layout: layout, index: len(layout.Places)}
			subject.placeIn(&layout.Layout)
		}
	}

	var content []byte
	for _, layout := range all {
		content = layout.setKey(content)
	}
}

func (s *subjectSurvey) placeIn(layout *Layout) {
	place := layout.addPlace(s.Subject, s.fields, make([]Encoding, len(s.fields)))
	for i, values := range s.ranges {
		if values.isConstant() {
			place.Encodings[i] = constant(place.PresentAt, values.least)
		} else {
			place.Encodings[i] = layout.reserve(values.grid())
		}
	}
}

// Add packs a sample, and adds its layout to needed. Give samples and ids in order of time, and then call Flush.
func (p *Plan) Add(timeUS int64, section *Section, sample *Sample, needed *Layouts) {
	p.advance(timeUS)

	planned, surveyed := p.places[spannedAt(timeUS, section, sample)]
	if !surveyed || !planned.layout.Places[planned.index].holds(sample.Values) {
		p.Rows.Add(timeUS, section, []Sample{*sample}, needed)
		return
	}

	layout := planned.layout
	place := &layout.Places[planned.index]
	parts := &layout.group.parts[p.Rows.Table.indexOf(section)]

	// A subject has two samples at one instant if two producers measure it.
	free := slices.IndexFunc(*parts, func(part Part) bool { return part.Layout == layout.Key && !part.has(place) })
	if free < 0 {
		if blocksFor(&layout.group.parts) == 0 {
			p.active = append(p.active, layout.group)
		}
		free = len(*parts)
		*parts = slices.Grow(*parts, 1)[:free+1]
		(*parts)[free].reset(&layout.Layout)
		needed.add(section, &layout.Layout)
	}
	(*parts)[free].put(place, sample.Values)
}

// AddID keeps the digest of an event's id, by which a second delivery is known.
func (p *Plan) AddID(timeUS int64, id ID) {
	p.advance(timeUS)
	p.ids = binary.BigEndian.AppendUint64(p.ids, Digest(id))
}

func (p *Plan) advance(timeUS int64) {
	if timeUS != p.timeUS {
		p.Flush()
		p.timeUS = timeUS
	}
}

// maxIDsPerBlock keeps a block within a page.
const maxIDsPerBlock = 128

// Flush writes the blocks of the instant in hand to Rows. Its ids are spread over them, whichever events they hold.
func (p *Plan) Flush() {
	all := []*[maxSections][]Part{&p.Rows.parts}
	left := blocksFor(&p.Rows.parts)
	for _, g := range p.active {
		all = append(all, &g.parts)
		left += blocksFor(&g.parts)
	}

	ids := p.ids
	write := func(parts *[maxSections][]Part, index int) {
		count := len(ids) / DigestSize
		size := min((count+left-1)/left, maxIDsPerBlock) * DigestSize
		p.Rows.Row()
		p.Rows.Bytea("ids", ids[:size])
		p.Rows.writeBlock(p.timeUS, parts, index)
		ids = ids[size:]
		left = max(left-1, 1)
	}

	left = max(left, 1)
	for _, parts := range all {
		for index := range blocksFor(parts) {
			write(parts, index)
		}
		emptyParts(parts)
	}
	for len(ids) > 0 {
		write(&p.Rows.parts, 0)
	}

	p.active = p.active[:0]
	p.ids = p.ids[:0]
}
