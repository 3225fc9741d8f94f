package dcgm

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/importer/internal/promapi"
)

// Block is the length of a block. Each begins at a multiple of it.
const Block = 5 * time.Minute

const (
	// maxTicks bounds the ticks that a History holds. It is over 10,000 GPUs for four blocks at 15 s.
	maxTicks = 1_000_000
	// maxSlices and maxOwners bound a card at one tick, and each of its places. More are left out.
	maxSlices = 8
	maxOwners = 64
	// fullEvent is the number of devices and allocations at which a node's next card goes into a new measurement.
	fullEvent = 128
)

var errTooManyTicks = errors.New("a few minutes of this fleet are over a million samples of GPUs; " +
	"import a part of its nodes at a time, with --selector")

// History gathers samples, and gives them back as measurements, one block at a time.
type History struct {
	// Unnamed counts the samples that were left out because their labels name no node or no GPU.
	Unnamed int

	nodeLabel string
	run       string
	cards     map[cardKey]*card
	ticks     int
}

// NewHistory begins an import. If nodeLabel is not empty, that label names the nodes.
func NewHistory(nodeLabel string) *History {
	return &History{nodeLabel: nodeLabel, run: events.NewID(), cards: map[cardKey]*card{}}
}

// Add takes some samples of a series. Series may come in any order, and a sample may come again.
func (h *History) Add(series promapi.Series) error {
	l := labels(series.Labels)
	m, known := metrics[l["__name__"]]
	if !known || l.isPart() {
		return nil
	}

	id := l.identity()
	key := cardKey{node: l.node(h.nodeLabel), identifier: id.identifier, simulated: l["simulated"] == "true"}
	if key.node == "" || key.identifier == "" {
		h.Unnamed += len(series.Samples)
		return nil
	}

	c := h.cards[key]
	if c == nil {
		c = &card{cardKey: key}
		h.cards[key] = c
	}

	scraper := l.scraper()
	instance := l.instance()
	owner := l.owner()
	owned := owner.workload != ""
	ofCard := !slices.Contains(slicesOwn, m.reading)

	for _, sample := range series.Samples {
		at, found := c.search(sample.UnixMS)
		if !found {
			if h.ticks == maxTicks {
				return errTooManyTicks
			}
			h.ticks++
			c.ticks = slices.Insert(c.ticks, at, &tick{unixMS: sample.UnixMS, scraper: scraper, identity: &id})
		}
		t := c.ticks[at]
		t.scraper = min(t.scraper, scraper)

		p := t.place(instance)
		if p == nil {
			continue
		}
		if owned {
			p.addOwner(&owner)
		}

		if ofCard {
			p = &t.whole
		}
		if number, known := m.convert(sample.Value); known {
			p.set(value{reading: m.reading, number: number, owned: owned})
		}
	}
	return nil
}

// Take returns the measurements of the block that begins at start, in the order of their times. Call it for one block
// after the other, each once the samples of the blocks before and after it have been added too.
func (h *History) Take(start time.Time) []*events.Measurement {
	startMS := start.UnixMilli()
	endMS := startMS + Block.Milliseconds()

	type scrape struct {
		node      string
		unixMS    int64
		simulated bool
	}
	filling := map[scrape]*events.Measurement{}
	var all []*events.Measurement

	cards := slices.SortedFunc(maps.Values(h.cards), func(a, b *card) int { return a.compare(b.cardKey) })
	for _, c := range cards {
		for _, at := range timeline(c.between(startMS-Block.Milliseconds(), endMS+Block.Milliseconds())) {
			if at.unixMS < startMS || at.unixMS >= endMS {
				continue
			}

			// Among few ticks a break can pass for a cadence, and then two blocks disagree on which ticks count.
			at.ms = min(at.ms, at.unixMS-c.takenMS)
			c.takenMS = at.unixMS

			key := scrape{node: c.node, unixMS: at.unixMS, simulated: c.simulated}
			if m := filling[key]; m == nil || isFull(m) {
				filling[key] = h.newMeasurement(c, at.unixMS)
				all = append(all, filling[key])
			}
			addCard(filling[key], at)
		}
		h.forget(c, startMS)
	}

	for _, m := range all {
		m.ID = idOf(m)
	}
	slices.SortStableFunc(all, func(a, b *events.Measurement) int { return cmp.Compare(a.TimeUnixUS, b.TimeUnixUS) })
	return all
}

// forget drops a card's ticks before a time, and the card once it has none.
func (h *History) forget(c *card, beforeMS int64) {
	past, _ := c.search(beforeMS)
	c.ticks = slices.Delete(c.ticks, 0, past)
	h.ticks -= past

	if len(c.ticks) == 0 {
		delete(h.cards, c.cardKey)
	}
}

func (h *History) newMeasurement(c *card, unixMS int64) *events.Measurement {
	return &events.Measurement{
		Envelope: events.Envelope{
			Type:       events.TypeMeasurement,
			TimeUnixUS: unixMS * 1000,
			Source:     "import/" + c.node,
			SourceRun:  h.run,
			Simulated:  c.simulated,
			Imported:   true,
		},
		Node: c.node,
	}
}

func isFull(m *events.Measurement) bool {
	rows := len(m.Devices)
	for i := range m.Devices {
		rows += len(m.Devices[i].Allocations)
	}
	return rows >= fullEvent
}

// idOf includes the devices, so that an import of some of a node's cards does not stand in the way of the others.
func idOf(m *events.Measurement) string {
	parts := []string{"prometheus", m.Node, strconv.FormatInt(m.TimeUnixUS, 10), strconv.FormatBool(m.Simulated)}
	for i := range m.Devices {
		parts = append(parts, m.Devices[i].DeviceIdentifier)
	}
	return events.ContentID(parts...)
}
