package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// A trend says when memory grows steadily. That is also true for a while after a job has loaded its model or filled its
// cache, so a leak must keep its pace as well.
const (
	// leakWindows is how many windows the pace is judged over, in thirds.
	leakWindows = 12
	// evenPace is the least that one third may grow, as a share of the one that grew most.
	evenPace = 0.4
	// keptPace is the least that the last third may grow, as a share of the first.
	keptPace = 0.8
	// leakHorizon is how soon the GPU must be full.
	leakHorizon = 12 * time.Hour
	// risingWindows is how many of the windows must show growth for a leak to be plain.
	risingWindows = 10
	// doubtWindows is how much longer a leak must last if it is not plain. A few steps up may be chance, and a GPU that
	// is mostly idle may be loading a large model.
	doubtWindows = 2 * leakWindows
	// calmWindows is how many windows without a threat end a leak.
	calmWindows = 3

	maxGrowths = 16 * fleet.MaxNodes

	keyMemoryUsed = "memory_used_bytes"
)

// growth follows one GPU's memory from trend to trend.
type growth struct {
	gpuID     string
	node      string
	simulated bool
	timeUS    int64
	window    time.Duration
	// windows are the last ones, with none missing.
	windows []memoryWindow

	// leaking and calm count the latest windows in a row that showed a leak, and no threat.
	leaking int
	calm    int

	// These are as of the latest window.
	capacity       float64
	bytesPerSecond float64
	grower         string // the workload to which most of the growth is due, if there is one
}

type memoryWindow struct {
	bytes float64 // at its end
	idle  bool
}

func (in *Inspector) applyTrend(t *events.Trend) {
	if t.Untimely || t.WindowMS <= 0 || t.WindowMS > longestSpan.Milliseconds() || !isName(t.Node) {
		return
	}

	for i := range t.Series[:min(len(t.Series), maxDevices*maxHoldings)] {
		series := &t.Series[i]
		isOwn := strings.HasPrefix(series.GPUID, t.Node+"/") && isName(series.GPUID)
		if series.Workload != nil || series.MemoryUsedBytes == nil || !isOwn {
			continue
		}

		g := in.growth[series.GPUID]
		if g == nil && len(in.growth) < maxGrowths {
			g = &growth{gpuID: series.GPUID, node: t.Node}
			in.growth[series.GPUID] = g
		}
		if g != nil && t.TimeUnixUS > g.timeUS {
			g.add(t, series)
		}
	}
}

func (g *growth) add(t *events.Trend, series *events.TrendSeries) {
	window := time.Duration(t.WindowMS) * time.Millisecond
	if t.TimeUnixUS-g.timeUS > 3*window.Microseconds()/2 || t.Simulated != g.simulated {
		*g = growth{gpuID: g.gpuID, node: g.node, simulated: t.Simulated}
	}
	g.timeUS = t.TimeUnixUS
	g.window = window

	if len(g.windows) > leakWindows {
		g.windows = slices.Delete(g.windows, 0, 1)
	}
	g.windows = append(g.windows, memoryWindow{
		bytes: float64(*series.MemoryUsedBytes),
		idle:  number(series.MeanPercent) < fleet.IdleBelowPercent,
	})

	g.calm++
	if number(series.SecondsUntilFull) < 2*leakHorizon.Seconds() {
		g.calm = 0
	}

	g.capacity = number(series.MemoryTotalBytes)
	g.bytesPerSecond = g.evenGrowth()
	if g.calm > 0 || !(g.secondsUntilFull() < leakHorizon.Seconds()) {
		g.leaking = 0
		return
	}

	g.leaking++
	g.grower = growerIn(t, series)
}

// evenGrowth is the growth in bytes a second, or 0 unless each third of the windows has its share of it.
func (g *growth) evenGrowth() float64 {
	const third = leakWindows / 3
	w := g.windows
	if len(w) <= leakWindows {
		return 0
	}

	first := w[third].bytes - w[0].bytes
	second := w[2*third].bytes - w[third].bytes
	last := w[3*third].bytes - w[2*third].bytes
	if min(first, second, last) <= evenPace*max(first, second, last, 0) || last < keptPace*first {
		return 0
	}
	return (first + second + last) / (leakWindows * g.window.Seconds())
}

func (g *growth) used() float64 { return g.windows[len(g.windows)-1].bytes }

// isDue reports whether the leak has lasted long enough, and is known to go on.
func (g *growth) isDue(now time.Time) bool {
	if g.leaking == 0 || now.Sub(time.UnixMicro(g.timeUS)) > g.window+fleet.MaxSkew {
		return false
	}

	var idle, rising int
	for i, w := range g.windows[1:] {
		if w.idle {
			idle++
		}
		if w.bytes > g.windows[i].bytes {
			rising++
		}
	}

	isPlain := rising >= risingWindows && idle <= leakWindows/2
	return isPlain || g.leaking >= doubtWindows
}

// secondsUntilFull is infinite or unknown if there is no growth.
func (g *growth) secondsUntilFull() float64 { return max(g.capacity-g.used(), 0) / g.bytesPerSecond }

// growerIn returns the workload that has over half of a GPU's growth, or "".
func growerIn(t *events.Trend, whole *events.TrendSeries) string {
	for i := range t.Series {
		s := &t.Series[i]
		grows := number(s.MemoryGrowthBytesPerSecond) > number(whole.MemoryGrowthBytesPerSecond)/2
		if grows && s.GPUID == whole.GPUID && !s.Ended && isName(optional.OrZero(s.Workload)) {
			return *s.Workload
		}
	}
	return ""
}

// findLeaks opens one finding for a job that leaks on all of its GPUs, about the one that will be full first.
func (c *check) findLeaks() {
	var due []*growth
	for _, g := range c.growth {
		if g.isDue(c.now) && !c.isOpen(subject{kind: events.FindingLeak, simulated: g.simulated, place: g.gpuID}) {
			due = append(due, g)
		}
	}
	slices.SortFunc(due, func(a, b *growth) int {
		return cmp.Or(cmp.Compare(a.secondsUntilFull(), b.secondsUntilFull()), cmp.Compare(a.gpuID, b.gpuID))
	})

	told := map[jobKey]bool{}
	for _, f := range c.open {
		if f.Kind == events.FindingLeak {
			told[jobKeyOf(f.Finding)] = true
		}
	}

	for _, g := range due {
		f := c.leakFinding(g)
		if f.Workload == nil || !told[jobKeyOf(f)] {
			told[jobKeyOf(f)] = true
			c.offer(f)
		}
	}
}

func (c *check) leakFinding(g *growth) *events.Finding {
	f := &events.Finding{
		Kind:        events.FindingLeak,
		Node:        g.node,
		GPUIDs:      []string{g.gpuID},
		SinceUnixUS: g.timeUS - int64(leakWindows+g.leaking-1)*g.window.Microseconds(),
		Advice:      "Save a checkpoint, and restart the job before then. Look for tensors or caches that it never frees.",
	}
	f.Simulated = g.simulated

	if device := c.gpus[g.gpuID]; device != nil && g.grower == "" {
		f.Affected = c.affected([]*gpu{device}, c.now.UnixMicro())
	}

	who := "Its memory"
	switch {
	case g.grower != "":
		owner := c.describe(jobKey{g.grower, g.simulated}, nil)
		setOwner(f, owner)
		who = nameOf(owner)
	case len(f.Affected) == 1:
		who = nameOf(f.Affected[0])
		setOwner(f, f.Affected[0])
		f.Affected = nil
	}

	untilFull := time.Duration(g.secondsUntilFull() * float64(time.Second))
	f.Summary = fmt.Sprintf("%s will be out of memory in about %s. %s grows by %s an hour.",
		c.gpuName(g.gpuID), spanText(untilFull), who, units.FormatShortSize(g.bytesPerSecond*time.Hour.Seconds()))

	addComparison(f, "seconds_until_full", untilFull.Seconds(), ofThreshold, leakHorizon.Seconds())
	addFigure(f, "memory_growth_bytes_per_second", g.bytesPerSecond)
	addComparison(f, keyMemoryUsed, g.used(), ofCapacity, g.capacity)
	return f
}

// hasLevelled goes by the last windows' own readings. A trend that has begun again shows no threat, but knows of none.
func (g *growth) hasLevelled(capacity float64) bool {
	if g.calm < calmWindows || len(g.windows) <= calmWindows {
		return false
	}

	grown := g.used() - g.windows[len(g.windows)-1-calmWindows].bytes
	bytesPerSecond := grown / (calmWindows * g.window.Seconds())
	return grown <= 0 || (capacity-g.used())/bytesPerSecond >= 2*leakHorizon.Seconds()
}

func (c *check) leakResolution(f *events.Finding) string {
	g := c.growth[firstGPU(f)]
	capacity := number(evidenceOf(f, keyMemoryUsed).Reference)
	if g != nil && g.hasLevelled(capacity) && g.timeUS > f.OpenedUnixUS {
		return "The GPU's memory has stopped filling up."
	}
	return ""
}
