// Package health turns readings into each card's health, and changes of health into faults. It is pure: its whole
// memory is the Tracker, which the producer saves, so that a restart neither forgets a lost card nor repeats a fault.
package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const (
	// oldXID is the age past which a line of the kernel log is history: the card may have been reset since.
	oldXID = 30 * time.Minute
	// throttleQuiet is how long a card must run free before throttling is a new fault.
	throttleQuiet = 5 * time.Minute
)

// Fault is a fault of the card with this identifier.
type Fault struct {
	ID     string // set where it follows from the content
	Time   time.Time
	Card   string
	Kind   events.FaultKind
	Class  events.FaultClass
	Code   *int64
	PID    int
	Detail string
}

// Status is a card or a slice with its health.
type Status struct {
	card.Card
	Health events.Health
	Parent string // the identifier of a slice's card
	// LastXID is the code of the card's latest XID.
	LastXID *int64
}

// Outage says why the cards of a vendor are all missing.
type Outage struct {
	Silence card.Silence
	Why     string
}

// Tracker remembers the cards of one boot, and the XIDs that have been reported.
type Tracker struct {
	Boot  string
	Cards map[string]*memory
	Log   xidLog
	// Booted is when the machine started: an XID from before then says nothing of a card now.
	Booted time.Time `json:"-"`
	// Changed is set when there is something new to save.
	Changed bool `json:"-"`
}

type memory struct {
	Identity card.Identity
	Slices   []card.Identity `json:",omitempty"`
	// Joules is the energy counter at the last reading. It restarts when the card is reset.
	Joules  float64
	LastXID *int64 `json:",omitempty"`
	state
	throttledAt time.Time
}

// state is the part of a memory whose changes are faults.
type state struct {
	Silence            card.Silence
	ECC, Remap         int64
	Faulty, Throttling bool
	NeedsReset         bool // after a hardware XID
}

// Resume prepares a tracker that was loaded, or is new. A reboot resets the cards, and they may be other ones.
func (t *Tracker) Resume(boot string, now time.Time) {
	if t.Boot != boot || t.Cards == nil {
		t.Boot, t.Cards = boot, map[string]*memory{}
	}
	maps.DeleteFunc(t.Cards, func(_ string, m *memory) bool { return m == nil })
	maps.DeleteFunc(t.Log.Lines, func(_ string, l *line) bool { return l == nil })
	for _, m := range t.Cards {
		m.throttledAt = now
	}
}

// Complete returns the cards in order, with those that are remembered and missing, and names the silent ones.
func (t *Tracker) Complete(read []card.Card, outages map[string]Outage) []card.Card {
	cards, silent := map[string]card.Card{}, []card.Card{}
	for _, c := range read {
		if c.Silence != "" {
			silent = append(silent, c)
			continue
		}
		if _, taken := cards[c.Identifier()]; taken {
			c.UUID = "" // some boards share a serial number
		}
		cards[c.Identifier()] = c
	}
	for _, c := range silent {
		c.Identity = t.recall(c.Identity, cards)
		cards[c.Identifier()] = c
	}
	for id, m := range t.Cards {
		if _, present := cards[id]; !present && !m.Identity.Anonymous() {
			outage := cmp.Or(outages[m.Identity.Vendor], Outage{card.Lost, "the driver no longer lists the card"})
			cards[id] = card.Card{Identity: m.Identity, Silence: outage.Silence, Why: outage.Why}
		}
	}
	return slices.SortedFunc(maps.Values(cards), func(a, b card.Card) int {
		return cmp.Or(strings.Compare(b.Vendor, a.Vendor), a.Index-b.Index, strings.Compare(a.Identifier(), b.Identifier()))
	})
}

// recall finds a silent card among those remembered: by what it still says of itself, or else by its index.
func (t *Tracker) recall(id card.Identity, present map[string]card.Card) card.Identity {
	for _, key := range slices.Sorted(maps.Keys(t.Cards)) {
		known := t.Cards[key].Identity
		if _, taken := present[key]; !taken && known.Vendor == id.Vendor &&
			(key == id.Identifier() || id.PCI != "" && id.PCI == known.PCI || id.Anonymous() && id.Index == known.Index) {
			return known
		}
	}
	return id
}

// Observe takes what Complete returned. It lists each card followed by its slices, which share its health.
func (t *Tracker) Observe(now time.Time, cards []card.Card) (statuses []Status, faults []Fault) {
	before := t.Cards
	t.Cards = make(map[string]*memory, len(cards))
	for _, c := range cards {
		id := c.Identifier()
		m := cmp.Or(before[id], &memory{})
		// A card that was dead from the start has been known by its index alone.
		if nameless := before[card.Identity{Index: c.Index}.Identifier()]; before[id] == nil && nameless != nil && nameless.Identity.Vendor == c.Vendor {
			m = nameless
		}
		was, index, sliceCount := m.state, m.Identity.Index, len(m.Slices)
		for _, f := range m.observe(now, &c) {
			f.Time, f.Card = now, id
			faults = append(faults, f)
		}
		t.Cards[id] = m
		t.Changed = t.Changed || before[id] == nil || was != m.state || index != c.Index || sliceCount != len(m.Slices)
		statuses = append(statuses, Status{Card: c, Health: m.health(c), LastXID: m.LastXID})
		for _, slice := range c.Slices {
			statuses = append(statuses, Status{Card: slice, Health: m.health(c), Parent: id})
		}
	}
	return statuses, faults
}

func (m *memory) observe(now time.Time, c *card.Card) (faults []Fault) {
	m.Identity = c.Identity
	if c.Silence != "" {
		for _, id := range m.Slices {
			c.Slices = append(c.Slices, card.Card{Identity: id, Silence: c.Silence})
		}
		if m.Silence != c.Silence {
			faults = append(faults, Fault{Kind: events.FaultKind(c.Silence), Class: events.ClassHardware, Detail: c.Why})
		}
		m.Silence = c.Silence
		return faults
	}
	m.Slices = m.Slices[:0]
	for _, slice := range c.Slices {
		m.Slices = append(m.Slices, slice.Identity)
	}
	was := m.state
	faults = slices.Concat(m.memoryFaults(c), m.throttling(now, c))
	joules := c.Readings.Get(readings.Energy)
	if was.Silence == card.Lost || joules != nil && *joules < m.Joules {
		m.NeedsReset = false
	}
	m.Joules = *cmp.Or(joules, &m.Joules)
	m.Silence, m.Faulty = "", m.ECC > 0 || m.Remap > 0 || m.NeedsReset
	if was.Silence != "" {
		return append([]Fault{{Kind: events.FaultRecovered, Class: events.ClassInfo, Detail: "the card answers again"}}, faults...)
	} else if was.Faulty && !m.Faulty {
		return append(faults, Fault{Kind: events.FaultRecovered, Class: events.ClassInfo, Detail: "the card shows no hardware fault any more"})
	}
	return faults
}

// The codes of a row_remap fault.
const remapPending, remapFailed = 1, 2

// memoryFaults keeps the last known state through a reading that is missing.
func (m *memory) memoryFaults(c *card.Card) (faults []Fault) {
	if count := c.UncorrectedECC; count != nil {
		if *count > m.ECC {
			faults = append(faults, Fault{Kind: events.FaultECC, Class: events.ClassHardware, Code: new(*count - m.ECC),
				Detail: fmt.Sprintf("uncorrectable ECC errors since the driver loaded: %d; reset the card", *count)})
		}
		m.ECC = *count
	}
	if c.RemapPending == nil {
		return faults
	}
	remap, detail := int64(0), ""
	if c.RemapFailed != nil && *c.RemapFailed {
		remap, detail = remapFailed, "a remap of memory rows failed; replace the card"
	} else if *c.RemapPending {
		remap, detail = remapPending, "a remap of memory rows is pending; reset the card"
	}
	if remap > m.Remap {
		faults = append(faults, Fault{Kind: events.FaultRowRemap, Class: events.ClassHardware, Code: &remap, Detail: detail})
	}
	m.Remap = remap
	return faults
}

// harmfulReasons leaves out the power cap and idleness, which are a healthy card's.
var harmfulReasons = []struct {
	bit  int64
	name string
}{{0x8, "hardware slowdown"}, {0x20, "software thermal slowdown"}, {0x40, "hardware thermal slowdown"}, {0x80, "power brake"}}

func harmful(c card.Card) (mask int64, names []string) {
	for _, reason := range harmfulReasons {
		if c.ClockReasons != nil && *c.ClockReasons&reason.bit != 0 {
			mask, names = mask|reason.bit, append(names, reason.name)
		}
	}
	return mask, names
}

func (m *memory) throttling(now time.Time, c *card.Card) (faults []Fault) {
	mask, names := harmful(*c)
	if mask == 0 {
		m.Throttling = m.Throttling && now.Sub(m.throttledAt) < throttleQuiet
		return nil
	}
	if !m.Throttling {
		faults = []Fault{{Kind: events.FaultThrottled, Class: events.ClassInfo, Code: &mask, Detail: strings.Join(names, ", ")}}
	}
	m.Throttling, m.throttledAt = true, now
	return faults
}

func (m *memory) health(c card.Card) events.Health {
	switch mask, _ := harmful(c); {
	case c.Silence != "":
		return events.Health(c.Silence)
	case m.Faulty:
		return events.HealthFaulty
	case mask != 0:
		return events.HealthThrottled
	}
	return events.HealthOK
}
