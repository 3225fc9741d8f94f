package smilog

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// MaxGPUs bounds the GPUs of one log.
const MaxGPUs = 1024

// These bound the rows that are held while no pause ends their tick.
const (
	maxTicksHeld = 16
	maxRowsHeld  = 4 * MaxGPUs
)

// entry is a parsed line. One with an error still holds its GPU's place in a tick.
type entry struct {
	Row
	err error
}

// numberer gives an index to rows whose log names no GPU. nvidia-smi writes a tick's
// rows together and in order, so a row's place in its tick is its GPU. Pauses tell where
// ticks begin, which keeps a missing line from shifting every later row to the wrong GPU.
type numberer struct {
	// gpus is the number of rows in a tick. It is 0 if the user gave none and the head of the log names its GPUs.
	gpus int
	// pause is the least gap between two ticks. It is 0 where gaps show no ticks, and rows are only counted.
	pause time.Duration
	// emit takes each entry, once its GPU is settled.
	emit func(entry) error

	// tick holds the entries since the last pause.
	tick []entry
	// incomplete holds the entries before that pause, if they did not make a whole tick.
	incomplete []entry
	// latest is the time of the latest row that names no GPU.
	latest   time.Time
	sawPause bool
}

// newNumberer checks the stated number of GPUs, if any, against the head of the log.
func newNumberer(head []entry, gpus int, emit func(entry) error) (*numberer, error) {
	var times []time.Time
	for _, e := range head {
		if e.unnamed && !e.Time.IsZero() {
			times = append(times, e.Time)
		}
	}
	if len(times) == 0 {
		return &numberer{gpus: gpus, emit: emit}, nil
	}

	// A process's place in its tick says nothing about its GPU.
	if slices.ContainsFunc(head, func(e entry) bool { return e.ProcessID != nil }) {
		if gpus != 1 {
			return nil, sheet.Ambiguous("the log does not say which GPU a process is on: " +
				"log gpu_uuid or gpu_bus_id too, or pass --gpus 1 if the node has one GPU")
		}
		return &numberer{gpus: 1, emit: emit}, nil
	}

	pause, shown := tickShape(times)
	shownClearly := showsTickClearly(times, shown)
	switch {
	case gpus == 0 && shown != 1:
		return nil, sheet.Ambiguous("the log names no GPU, and its rows come %d at a time: "+
			"say how many GPUs it covers, as in --gpus %d", shown, shown)
	case gpus == 0 && len(times) > clearTicks && !shownClearly:
		return nil, sheet.Ambiguous("the log names no GPU, and its rows come too fast to tell ticks apart: " +
			"say how many GPUs it covers, as in --gpus 1")
	case gpus > 0 && shown != gpus && (shownClearly || gpus == 1):
		return nil, sheet.Ambiguous("--gpus is %d, but the log's rows come %d at a time: pass --gpus %d", gpus, shown, shown)
	case shown == 1:
		pause = 0
	}
	return &numberer{gpus: max(gpus, 1), pause: pause, emit: emit}, nil
}

// add takes the next entry. One that names its GPU is emitted at once, and the others when their tick ends.
func (n *numberer) add(e entry) error {
	switch {
	case e.Time.IsZero() && len(n.tick) > 0:
		// An unreadable line within a tick may have been a GPU's row, so it keeps its place.
	case e.Time.IsZero(), !e.unnamed:
		return n.emit(e)
	case n.gpus == 0:
		return sheet.Ambiguous("line %d: from here on the log names no GPU: say how many it covers with --gpus", e.Line)
	default:
		if err := n.closeTickAtPause(e.Time); err != nil {
			return err
		}
	}

	n.tick = append(n.tick, e)
	if n.tickIsFull() {
		return n.closeTick(false)
	}
	return nil
}

// closeTickAtPause notes the time of the next row, and ends the tick if a pause comes before that row.
func (n *numberer) closeTickAtPause(next time.Time) error {
	paused := n.pause > 0 && len(n.tick) > 0 && next.Sub(n.latest).Abs() >= n.pause
	n.latest = next
	if !paused {
		return nil
	}

	n.sawPause = true
	return n.closeTick(false)
}

// tickIsFull reports whether the tick must end though no pause has come.
func (n *numberer) tickIsFull() bool {
	if n.pause == 0 && countTimed(n.tick) == n.gpus {
		return true
	}
	if len(n.tick) >= maxTicksHeld*n.gpus && countTimed(n.tick)%n.gpus == 0 {
		return true
	}
	return len(n.tick) > maxRowsHeld
}

// flush ends the log. Its last tick may lack its last rows, provided that it is known where that tick begins.
func (n *numberer) flush() error {
	startIsKnown := n.sawPause || n.pause == 0
	if err := n.closeTick(startIsKnown); err != nil {
		return err
	}
	return n.skipIncomplete()
}

// closeTick numbers and emits the tick's entries if it can tell their GPUs, and otherwise holds them as incomplete.
func (n *numberer) closeTick(mayLackEnd bool) error {
	// These rows may complete the ones before the pause. If they do not, nothing will.
	rows := countTimed(n.tick)
	earlierRows := countTimed(n.incomplete)
	if len(n.incomplete) > 0 && rows > 0 && (earlierRows+rows)%n.gpus == 0 && n.continuesIncomplete() {
		n.tick = append(n.incomplete, n.tick...)
		n.incomplete = nil
		rows += earlierRows
	}
	if err := n.skipIncomplete(); err != nil {
		return err
	}

	switch {
	case len(n.tick) == 0:
		return nil
	case rows%n.gpus == 0:
		return n.emitTick(false)
	case len(n.tick) == n.gpus && !n.tick[n.gpus-1].Time.IsZero():
		// The unreadable lines fill exactly the places of the missing rows.
		return n.emitTick(true)
	case mayLackEnd && rows < n.gpus && countTimed(n.tick[:rows]) == rows:
		return n.emitTick(false)
	}

	n.incomplete = n.tick
	n.tick = nil
	return nil
}

// continuesIncomplete reports whether the rows since the last pause belong with the incomplete ones before it. They do
// if they began before the next tick was due, as after a slow GPU, or if a clock that shows whole seconds turned
// between the two.
func (n *numberer) continuesIncomplete() bool {
	start := n.tick[0].Time
	gap := start.Sub(n.incomplete[0].Time).Abs()

	// The pause is half of the usual gap between ticks, so this is nine tenths of that gap.
	beforeNextTick := gap < n.pause*9/5
	secondTurned := gap == time.Second && start.Nanosecond() == 0
	return beforeNextTick || secondTurned
}

// emitTick gives each entry of the tick its place as its index. With countUnreadable, an unreadable line takes a place.
func (n *numberer) emitTick(countUnreadable bool) error {
	place := 0
	for _, e := range n.tick {
		e.Index = new(int64(place % n.gpus))
		if countUnreadable || !e.Time.IsZero() {
			place++
		}
		if err := n.emit(e); err != nil {
			return err
		}
	}

	n.tick = n.tick[:0]
	return nil
}

// skipIncomplete emits the incomplete entries as errors, since no later rows have made a whole tick of them.
func (n *numberer) skipIncomplete() error {
	for _, e := range n.incomplete {
		if e.err == nil {
			e.err = fmt.Errorf("its tick has %d rows, not %d, so its GPU is unknown", countTimed(n.incomplete), n.gpus)
		}
		if err := n.emit(e); err != nil {
			return err
		}
	}

	n.incomplete = nil
	return nil
}

// countTimed counts the entries whose time could be read.
func countTimed(entries []entry) int {
	timed := 0
	for _, e := range entries {
		if !e.Time.IsZero() {
			timed++
		}
	}
	return timed
}
