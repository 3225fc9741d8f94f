package dcgm

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/readings"
)

// card holds one GPU's ticks that are still needed, in the order of their times.
type card struct {
	cardKey
	ticks []*tick
	// takenMS is the time of its last tick that went into a measurement.
	takenMS int64
}

type cardKey struct {
	node       string
	identifier string
	simulated  bool
}

func (k cardKey) compare(other cardKey) int {
	return cmp.Or(cmp.Compare(k.node, other.node), cmp.Compare(k.identifier, other.identifier))
}

// tick is all that one scrape says of one card.
type tick struct {
	unixMS int64
	// scraper is the first by name of those that scraped at this instant.
	scraper  string
	identity *identity
	whole    place
	slices   []*place
}

// place is what an owner can hold: a whole card or one of its slices.
type place struct {
	instance instance
	values   []value
	owners   []*owner
}

// usualReadings is how many of the exporter's default metrics are read.
const usualReadings = 24

// value is one reading of a place.
type value struct {
	reading *readings.Reading
	number  float64
	// owned says that its series named an owner.
	owned bool
}

// search returns the position of the first tick that is not before a time, and whether that tick is at the time.
func (c *card) search(unixMS int64) (int, bool) {
	return slices.BinarySearchFunc(c.ticks, unixMS, func(t *tick, unixMS int64) int { return cmp.Compare(t.unixMS, unixMS) })
}

// between returns the ticks from one time up to another, which is left out.
func (c *card) between(fromMS, toMS int64) []*tick {
	first, _ := c.search(fromMS)
	end, _ := c.search(toMS)
	return c.ticks[first:end]
}

// place returns the card or one of its slices, which it adds if need be. It returns nil past maxSlices.
func (t *tick) place(of instance) *place {
	if of == (instance{}) {
		return &t.whole
	}

	for _, slice := range t.slices {
		if slice.instance.id == of.id {
			return slice
		}
	}
	if len(t.slices) == maxSlices {
		return nil
	}

	slice := &place{instance: of}
	t.slices = append(t.slices, slice)
	return slice
}

// set records a reading, which several series may give. Where pods share a card, the exporter may give each pod's own
// use beside the card's, so a series with no owner wins. Among equals the greater wins, whichever comes first.
func (p *place) set(v value) {
	for i := range p.values {
		old := &p.values[i]
		if old.reading != v.reading {
			continue
		}

		if (old.owned && !v.owned) || (old.owned == v.owned && v.number > old.number) {
			*old = v
		}
		return
	}

	if p.values == nil {
		p.values = make([]value, 0, usualReadings)
	}
	p.values = append(p.values, v)
}

// get returns a reading, or nil if it is unknown.
func (p *place) get(reading *readings.Reading) *float64 {
	for _, v := range p.values {
		if v.reading == reading {
			return new(v.number)
		}
	}
	return nil
}

// addOwner keeps each workload once, up to maxOwners.
func (p *place) addOwner(o *owner) {
	known := slices.ContainsFunc(p.owners, func(other *owner) bool { return other.workload == o.workload })
	if !known && len(p.owners) < maxOwners {
		p.owners = append(p.owners, o)
	}
}
