package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
)

type meaning struct {
	class events.FaultClass
	text  string
}

// meanings holds the XIDs that are known. Any other is information.
var meanings = map[int64]meaning{
	13:  {events.ClassApplication, "graphics engine exception"},
	31:  {events.ClassApplication, "GPU memory page fault"},
	43:  {events.ClassApplication, "the GPU stopped a faulting program"},
	45:  {events.ClassInfo, "cleanup after an earlier error or a killed program"},
	48:  {events.ClassHardware, "double-bit ECC error"},
	62:  {events.ClassHardware, "internal microcontroller halt"},
	63:  {events.ClassInfo, "a memory row was marked for remapping"},
	64:  {events.ClassHardware, "a memory row could not be remapped"},
	74:  {events.ClassHardware, "NVLink error"},
	79:  {events.ClassHardware, "the GPU has fallen off the bus"},
	92:  {events.ClassInfo, "high rate of single-bit ECC errors"},
	94:  {events.ClassInfo, "contained ECC error"},
	95:  {events.ClassHardware, "uncontained ECC error"},
	119: {events.ClassHardware, "GSP RPC timeout"},
	120: {events.ClassHardware, "GSP error"},
	140: {events.ClassHardware, "unrecovered ECC error"},
}

// maxRemembered bounds each part of an xidLog.
const maxRemembered = 8192

// xidLog is what keeps each XID to one report.
type xidLog struct {
	// Lines holds the kernel's lines by event id. One that is not Sent is reported again, as the same event.
	Lines map[string]*line
	// Halves holds XIDs that one of the two sources has told of, until the other does too.
	Halves []half
}

type line struct {
	TimeUnixUS int64
	Sent       bool `json:",omitempty"`
	fresh      bool // handed over in this run
}

type half struct {
	Card     string
	Code     int64
	FromNVML bool
	Until    time.Time
}

// XIDs merges what the kernel log and NVML have told since the last call, whose faults must have been spooled by now.
// The two are taken for one XID if card and code agree within the window. Call it before Observe.
func (t *Tracker) XIDs(node string, now time.Time, window time.Duration, cards []card.Card, lines []kernlog.XID, fromNVML []card.XID) (faults []Fault) {
	t.Changed = t.Log.settle(now) || t.Changed || len(lines)+len(fromNVML) > 0
	for _, x := range lines {
		f := xidFault(identify(cards, card.Identity{UUID: x.UUID, PCI: x.PCI}), x.Code, x.Text)
		f.ID, f.Time, f.PID = events.ContentID("xid", node, x.Key), x.Time, x.PID
		if t.Log.admit(&f, x.Backlog, now, window) {
			faults = append(faults, f)
		}
	}
	for i, x := range fromNVML {
		f := xidFault(identify(cards, card.Identity{PCI: x.PCI, Index: x.Index}), x.Code, "")
		f.ID, f.Time = events.ContentID("xid", node, f.Card, fmt.Sprint(x.Code, now.UnixMicro(), i)), now
		if h := (half{f.Card, x.Code, true, now.Add(window)}); !t.Log.complete(h) {
			t.Log.Halves, faults = append(t.Log.Halves, h), append(faults, f)
		}
	}
	for _, f := range faults {
		t.mark(f, now, cards)
	}
	return faults
}

func xidFault(identifier string, code int64, text string) Fault {
	m := cmp.Or(meanings[code], meaning{events.ClassInfo, fmt.Sprintf("XID %d", code)})
	if text != "" {
		m.text += ": " + text
	}
	return Fault{Card: identifier, Kind: events.FaultXID, Class: m.class, Code: &code, Detail: m.text}
}

func identify(cards []card.Card, id card.Identity) string {
	for _, c := range cards {
		if c.Vendor == card.NVIDIA && c.PCI == id.PCI && (id.PCI != "" || c.Index == id.Index) {
			return c.Identifier()
		}
	}
	return id.Identifier()
}

func (t *Tracker) mark(f Fault, now time.Time, cards []card.Card) {
	i := slices.IndexFunc(cards, func(c card.Card) bool { return c.Identifier() == f.Card })
	if i < 0 {
		return
	}
	m := cmp.Or(t.Cards[f.Card], &memory{Identity: cards[i].Identity})
	t.Cards[f.Card], m.LastXID = m, f.Code
	if f.Class == events.ClassHardware && now.Sub(f.Time) < oldXID && !f.Time.Before(t.Booted) {
		m.NeedsReset, m.Joules = true, *cmp.Or(cards[i].Readings.Get(readings.Energy), &m.Joules)
	}
}

// admit reports whether a line is still to be told, and gives it the time that it was first given.
func (l *xidLog) admit(f *Fault, backlog bool, now time.Time, window time.Duration) bool {
	if known := l.Lines[f.ID]; known != nil {
		tell := !known.Sent && !known.fresh
		f.Time, known.fresh = time.UnixMicro(known.TimeUnixUS), true
		return tell
	}
	h := half{f.Card, *f.Code, false, now.Add(window)}
	old := backlog && now.Sub(f.Time) > window
	told := !old && l.complete(h)
	if !told && !backlog { // NVML has no history, so it will not tell of the backlog
		l.Halves = append(l.Halves, h)
	}
	l.Lines[f.ID] = &line{TimeUnixUS: f.Time.UnixMicro(), Sent: told, fresh: true}
	return !told
}

// complete uses up the other source's half of an XID, if there is one.
func (l *xidLog) complete(h half) bool {
	i := slices.IndexFunc(l.Halves, func(other half) bool {
		return other.Card == h.Card && other.Code == h.Code && other.FromNVML != h.FromNVML
	})
	if i >= 0 {
		l.Halves = slices.Delete(l.Halves, i, i+1)
	}
	return i >= 0
}

// settle marks the last call's lines as sent, and forgets the oldest. It reports whether a line changed.
func (l *xidLog) settle(now time.Time) (changed bool) {
	if l.Lines == nil {
		l.Lines = map[string]*line{}
	}
	for _, known := range l.Lines {
		if known.fresh && !known.Sent {
			known.Sent, changed = true, true
		}
	}
	l.Halves = slices.DeleteFunc(l.Halves[max(0, len(l.Halves)-maxRemembered):], func(h half) bool { return now.After(h.Until) })
	if len(l.Lines) > maxRemembered {
		ids := slices.SortedFunc(maps.Keys(l.Lines), func(a, b string) int { return cmp.Compare(l.Lines[a].TimeUnixUS, l.Lines[b].TimeUnixUS) })
		for _, id := range ids[:len(ids)-maxRemembered] {
			delete(l.Lines, id)
		}
	}
	return changed
}
