// Package health turns readings into each card's health, and changes of health into faults.
//
// It does no I/O. All that it remembers is in the Tracker, which the producer saves as JSON, so that a restart neither
// forgets a lost card nor repeats a fault. The keys of that JSON are a stored format.
//
// At each tick the producer calls Complete, XIDs and Observe, in that order.
package health

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// Fault is a fault of one card.
type Fault struct {
	// ID is set for a fault whose event id follows from its content, so that a repeat is the same event.
	ID   string
	Time time.Time
	// Card is the card's identifier.
	Card  string
	Kind  events.FaultKind
	Class events.FaultClass
	Code  *int64
	// PID is 0 if the fault names no process.
	PID    int
	Detail string
}

// Status is a card or a slice with its health.
type Status struct {
	card.Card
	Health events.Health
	// Parent is the identifier of a slice's card.
	Parent string
	// LastXID is the code of the card's latest XID.
	LastXID *int64
}

// Outage says why the cards of a vendor are all missing.
type Outage struct {
	Silence card.Silence
	Why     string
}

// Tracker remembers the cards of one boot, and the XIDs that have been reported. It is not safe for concurrent use.
type Tracker struct {
	// Boot identifies the boot that Cards belongs to.
	Boot string `json:"Boot"`
	// Cards is keyed by identifier.
	Cards map[string]*trackedCard `json:"Cards"`
	Log   xidLog                  `json:"Log"`

	// Booted is when the machine started. An XID from before then does not make a card faulty.
	Booted time.Time `json:"-"`
	// Changed is set when there is something new to save. The caller clears it.
	Changed bool `json:"-"`
}

// Resume prepares a tracker that was loaded, or is new. After a reboot it forgets the cards, which have been reset and
// may even have been replaced.
func (t *Tracker) Resume(boot string, now time.Time) {
	if t.Boot != boot || t.Cards == nil {
		t.Boot = boot
		t.Cards = map[string]*trackedCard{}
	}

	// A damaged file can hold nulls.
	maps.DeleteFunc(t.Cards, func(_ string, tracked *trackedCard) bool { return tracked == nil })
	maps.DeleteFunc(t.Log.Lines, func(_ string, line *loggedXID) bool { return line == nil })

	// The time of the last throttling is not saved, so the quiet period starts again.
	for _, tracked := range t.Cards {
		tracked.throttledAt = now
	}
}

// Complete returns all of the node's cards, in order. To those that were read it adds those that are remembered but
// missing, and it gives silent cards the identity that they had. The outages are keyed by vendor.
func (t *Tracker) Complete(read []card.Card, outages map[string]Outage) []card.Card {
	cards := map[string]card.Card{}
	var silent []card.Card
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

	// Silent cards come second, so that none is given the identity of a card that answered.
	for _, c := range silent {
		c.Identity = t.recall(c.Identity, cards)
		cards[c.Identifier()] = c
	}

	unlisted := Outage{Silence: card.Lost, Why: "the driver no longer lists the card"}
	for id, tracked := range t.Cards {
		if _, present := cards[id]; !present && !tracked.Identity.Anonymous() {
			outage := cmp.Or(outages[tracked.Identity.Vendor], unlisted)
			cards[id] = card.Card{Identity: tracked.Identity, Silence: outage.Silence, Why: outage.Why}
		}
	}

	return slices.SortedFunc(maps.Values(cards), compareCards)
}

// compareCards orders cards by vendor, in reverse so that NVIDIA's come first, and then by index.
func compareCards(a, b card.Card) int {
	return cmp.Or(
		strings.Compare(b.Vendor, a.Vendor),
		a.Index-b.Index,
		strings.Compare(a.Identifier(), b.Identifier()),
	)
}

// recall returns the remembered identity of a silent card. It matches by what the card still reports of itself, or by
// its index if it reports nothing else.
func (t *Tracker) recall(id card.Identity, present map[string]card.Card) card.Identity {
	for _, key := range slices.Sorted(maps.Keys(t.Cards)) {
		known := t.Cards[key].Identity
		if _, taken := present[key]; taken || known.Vendor != id.Vendor {
			continue
		}

		sameAddress := id.PCI != "" && id.PCI == known.PCI
		sameIndex := id.Anonymous() && id.Index == known.Index
		if key == id.Identifier() || sameAddress || sameIndex {
			return known
		}
	}
	return id
}

// Observe takes what Complete returned, and returns the health of each card and the faults that are new. Each card is
// followed by its slices, which share its health.
func (t *Tracker) Observe(now time.Time, cards []card.Card) (statuses []Status, faults []Fault) {
	previous := t.Cards
	t.Cards = make(map[string]*trackedCard, len(cards))

	for _, c := range cards {
		id := c.Identifier()
		tracked := findTracked(previous, c.Identity)
		t.Cards[id] = tracked

		before := *tracked
		for _, fault := range tracked.observe(now, &c) {
			fault.Time = now
			fault.Card = id
			faults = append(faults, fault)
		}
		if previous[id] == nil || tracked.needsSaving(before) {
			t.Changed = true
		}

		health := tracked.health(c)
		statuses = append(statuses, Status{Card: c, Health: health, LastXID: tracked.LastXID})
		for _, slice := range c.Slices {
			statuses = append(statuses, Status{Card: slice, Health: health, Parent: id})
		}
	}
	return statuses, faults
}

// findTracked returns what is remembered of a card, or an empty record if it is new.
func findTracked(cards map[string]*trackedCard, id card.Identity) *trackedCard {
	if tracked := cards[id.Identifier()]; tracked != nil {
		return tracked
	}

	// A card that was dead from the start has been known by its index alone.
	byIndex := cards[card.Identity{Index: id.Index}.Identifier()]
	if byIndex != nil && byIndex.Identity.Vendor == id.Vendor {
		return byIndex
	}
	return &trackedCard{}
}
