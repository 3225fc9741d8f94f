package blocks

import (
	"math/bits"
	"slices"
	"time"
)

// Survey notes what the samples of one Window of one table hold, so that a Plan can be made for them.
// Give it the samples in order of time. Its memory grows with the subjects, and not with the samples.
type Survey struct {
	nodes map[nodeKey]*nodeSurvey
}

// nodeKey takes a node's samples at whole seconds for one node, and its others for another. A producer's first sample
// and its slow ones are off its beat, and must not keep the rest from sharing blocks.
type nodeKey struct {
	name    string
	offBeat bool
}

func isOffBeat(timeUS int64) bool { return timeUS%time.Second.Microseconds() != 0 }

// nodeSurvey is what is known of one node.
type nodeSurvey struct {
	name     string
	firstUS  int64
	lastUS   int64
	stepUS   int64 // divides the distance between any two of its instants
	instants int
	subjects map[spanned]*subjectSurvey
	inOrder  []*subjectSurvey // as they were first seen
}

// spanned is a subject during one span.
type spanned struct {
	span
	Subject
	offBeat bool
}

func spannedAt(timeUS int64, section *Section, sample *Sample) spanned {
	return spanned{span: section.spanAt(timeUS), Subject: sample.Subject, offBeat: isOffBeat(timeUS)}
}

type subjectSurvey struct {
	spanned
	fields []*Field
	ranges []valueRange // for each of the fields
}

// Add notes a sample.
func (s *Survey) Add(timeUS int64, section *Section, sample *Sample) {
	node := s.nodeAt(sample.Node, timeUS)
	key := spannedAt(timeUS, section, sample)

	subject := node.subjects[key]
	if subject == nil {
		subject = &subjectSurvey{
			spanned: key,
			fields:  slices.Clone(sample.Fields),
			ranges:  make([]valueRange, len(sample.Fields)),
		}
		node.subjects[key] = subject
		node.inOrder = append(node.inOrder, subject)
	}

	for i, v := range sample.Values {
		subject.ranges[i].add(v)
	}
}

// nodeAt notes that a node has a sample at a time, and returns it.
func (s *Survey) nodeAt(name string, timeUS int64) *nodeSurvey {
	key := nodeKey{name: name, offBeat: isOffBeat(timeUS)}
	node := s.nodes[key]
	if node == nil {
		if s.nodes == nil {
			s.nodes = map[nodeKey]*nodeSurvey{}
		}
		node = &nodeSurvey{name: name, firstUS: timeUS, lastUS: timeUS, instants: 1, subjects: map[spanned]*subjectSurvey{}}
		s.nodes[key] = node
	}

	if timeUS > node.lastUS {
		node.stepUS = gcd(node.stepUS, timeUS-node.lastUS)
		node.lastUS = timeUS
		node.instants++
	}
	return node
}

// valueRange describes the values that one field of one subject has had.
type valueRange struct {
	least     int64
	most      int64
	step      int64 // divides the distance between any two
	anyOnGrid bool
	anyOff    bool // a null, or a value that no grid holds
}

func (r *valueRange) add(v Value) {
	switch {
	case v.form != exact || !withinUnits(v.units):
		r.anyOff = true
	case !r.anyOnGrid:
		r.anyOnGrid = true
		r.least = v.units
		r.most = v.units
	default:
		if r.step != 1 {
			r.step = gcd(r.step, max(v.units-r.least, r.least-v.units))
		}
		r.least = min(r.least, v.units)
		r.most = max(r.most, v.units)
	}
}

func (r *valueRange) isConstant() bool { return r.anyOnGrid && !r.anyOff && r.least == r.most }

// grid returns the narrowest grid that holds the range. A constant needs none.
func (r *valueRange) grid() Grid {
	if !r.anyOnGrid || r.isConstant() {
		return Grid{}
	}
	step := max(r.step, 1)
	lastCode := uint64((r.most-r.least)/step + 1)
	return upward(r.least, step, bits.Len64(lastCode))
}

func gcd(x, y int64) int64 {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}
