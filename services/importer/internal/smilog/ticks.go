package smilog

import (
	"fmt"
	"slices"
	"time"
)

// MaxGPUs bounds the GPUs of one log.
const MaxGPUs = 1024

// entry is a parsed line. One with an error still holds its GPU's place in a tick.
type entry struct {
	Row
	err error
}

// numberer gives an index to rows whose log names no GPU. nvidia-smi writes a tick's
// rows together and in order, so a row's place in its tick is its GPU. Pauses tell where
// ticks begin, which keeps a missing line from shifting every later row to the wrong GPU.
type numberer struct {
	gpus int
	// pause is the least gap between two ticks. It is 0 where gaps show no ticks, and rows are only counted.
	pause time.Duration
	// tick holds the rows since the last pause, and short an earlier run of too few.
	tick, short []entry
	latest      time.Time
	sawPause    bool
	emit        func(entry) error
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
	if slices.ContainsFunc(head, func(e entry) bool { return e.ProcessID != nil }) {
		if gpus != 1 {
			return nil, ambiguous("the log does not say which GPU a process is on: log gpu_uuid or gpu_bus_id too, or pass --gpus 1 if the node has one GPU")
		}
		return &numberer{gpus: 1, emit: emit}, nil
	}
	pause, shown := tickShape(times)
	switch {
	case gpus == 0 && shown != 1:
		return nil, ambiguous("the log names no GPU, and its rows come %d at a time: say how many GPUs it covers, as in --gpus %d", shown, shown)
	case gpus == 0 && len(times) > 3 && !contradicts(times, shown):
		return nil, ambiguous("the log names no GPU, and its rows come too fast to tell ticks apart: say how many GPUs it covers, as in --gpus 1")
	case gpus > 0 && shown != gpus && (contradicts(times, shown) || gpus == 1):
		return nil, ambiguous("--gpus is %d, but the log's rows come %d at a time: pass --gpus %d", gpus, shown, shown)
	case shown == 1:
		pause = 0
	}
	return &numberer{gpus: max(gpus, 1), pause: pause, emit: emit}, nil
}

// contradicts reports whether the log shows its tick clearly enough to overrule the user.
// Rows under 900 ms apart may be several GPUs that answer slowly, with no pause between ticks.
func contradicts(times []time.Time, shown int) bool {
	if shown == 1 {
		return len(times) > 3 && times[len(times)-1].Sub(times[0]).Abs() > time.Duration(len(times)-1)*900*time.Millisecond
	}
	return len(times) > 3*shown
}

// tickShape returns the gap that parts ticks and the usual number of rows in one.
// It takes the smallest tick for which gaps within ticks are far shorter than those between them.
func tickShape(times []time.Time) (pause time.Duration, rows int) {
	gaps := make([]time.Duration, len(times)-1)
	for i := range gaps {
		gaps[i] = times[i+1].Sub(times[i]).Abs()
	}
	sorted := slices.Sorted(slices.Values(gaps))
	if len(sorted) == 0 || sorted[len(sorted)-1] < 100*time.Millisecond && (len(sorted) < 32 || sorted[len(sorted)/3] == 0) {
		return 0, len(times)
	}
	// With two GPUs or more, at least half of all gaps lie within ticks.
	within := sorted[len(sorted)/3]
	if within > 500*time.Millisecond {
		return 0, 1
	}
	first, _ := slices.BinarySearch(sorted, 3*within+20*time.Millisecond)
	if first == len(sorted) {
		return 0, 1
	}
	if pause = median(sorted[first:]) / 2; within > 20*time.Millisecond && usualRun(gaps, pause) > 16 {
		return 0, 1 // one GPU, logged fast, with a few breaks
	}
	return pause, usualRun(gaps, pause)
}

// usualRun returns the number of rows between two pauses that accounts for the most rows.
func usualRun(gaps []time.Duration, pause time.Duration) int {
	rowsIn, run, usual := map[int]int{}, 1, 1
	for _, gap := range append(gaps, pause) {
		if gap < pause {
			run++
			continue
		}
		if rowsIn[run] += run; rowsIn[run] > rowsIn[usual] {
			usual = run
		}
		run = 1
	}
	return usual
}

func (n *numberer) add(e entry) error {
	switch {
	case e.Time.IsZero() && len(n.tick) > 0:
		n.tick = append(n.tick, e)
	case e.Time.IsZero(), !e.unnamed:
		return n.emit(e)
	case n.gpus == 0:
		return ambiguous("line %d: from here on the log names no GPU: say how many it covers with --gpus", e.Line)
	default:
		if err := n.noteTime(e.Time); err != nil {
			return err
		}
		n.tick = append(n.tick, e)
	}
	if n.pause == 0 && timed(n.tick) == n.gpus || len(n.tick) >= 16*n.gpus && timed(n.tick)%n.gpus == 0 || len(n.tick) > 4*MaxGPUs {
		return n.closeTick(false)
	}
	return nil
}

func (n *numberer) noteTime(t time.Time) error {
	paused := n.pause > 0 && len(n.tick) > 0 && t.Sub(n.latest).Abs() >= n.pause
	n.latest = t
	if !paused {
		return nil
	}
	n.sawPause = true
	return n.closeTick(false)
}

// flush ends the log, whose last tick may lack its last rows.
func (n *numberer) flush() error {
	if err := n.closeTick(n.sawPause || n.pause == 0); err != nil {
		return err
	}
	return n.skipShort()
}

func (n *numberer) closeTick(last bool) error {
	rows := timed(n.tick)
	if len(n.short) > 0 && rows > 0 && (timed(n.short)+rows)%n.gpus == 0 && n.continues() {
		n.tick, n.short, rows = append(n.short, n.tick...), nil, rows+timed(n.short)
	}
	if err := n.skipShort(); err != nil || len(n.tick) == 0 {
		return err
	}
	switch {
	case rows%n.gpus == 0:
		return n.number(false)
	case len(n.tick) == n.gpus && !n.tick[n.gpus-1].Time.IsZero():
		return n.number(true)
	case last && rows < n.gpus && timed(n.tick[:rows]) == rows:
		return n.number(false)
	}
	n.short, n.tick = n.tick, nil
	return nil
}

// continues reports whether the rows since the last pause belong with the short run before them: they began
// before the next tick was due, as after a slow GPU, or a clock that shows whole seconds turned between the two.
func (n *numberer) continues() bool {
	gap := n.tick[0].Time.Sub(n.short[0].Time).Abs()
	return gap < n.pause*9/5 || gap == time.Second && n.tick[0].Time.Nanosecond() == 0
}

// number emits the tick. With holes, an unreadable line stands for a GPU.
func (n *numberer) number(holes bool) error {
	place := 0
	for _, e := range n.tick {
		e.Index = new(int64(place % n.gpus))
		if holes || !e.Time.IsZero() {
			place++
		}
		if err := n.emit(e); err != nil {
			return err
		}
	}
	n.tick = n.tick[:0]
	return nil
}

// skipShort gives up on a run of rows that no later ones made whole.
func (n *numberer) skipShort() error {
	for _, e := range n.short {
		if e.err == nil {
			e.err = fmt.Errorf("its tick has %d rows, not %d, so its GPU is unknown", timed(n.short), n.gpus)
		}
		if err := n.emit(e); err != nil {
			return err
		}
	}
	n.short = nil
	return nil
}

// timed counts the entries whose time could be read.
func timed(tick []entry) (n int) {
	for _, e := range tick {
		if !e.Time.IsZero() {
			n++
		}
	}
	return n
}
