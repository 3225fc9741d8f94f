package decide

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// These limits bound a Fleet's memory. GPUs and workloads beyond them are not planned for.
const (
	MaxGPUs            = 100_000
	MaxWorkloadsPerGPU = 256
)

const (
	staleSlack = 15 * time.Second // how long it may take to close a window and deliver its trend

	forgetWorkloadAfter = 10   // windows for which a workload is remembered once no GPU lists it
	forgetGPUAfter      = 1000 // windows after which a silent GPU is dropped

	forgetNodeAfter = time.Hour // the least time for which a silent node's verdicts are kept

	// Figures above these limits can only be errors.
	maxLoad   = 100 // in whole GPUs
	maxBytes  = 1 << 50
	maxWindow = 24 * time.Hour

	mib = 1 << 20
)

// StaleAfter is the age at which a trend of this window no longer describes the present.
func StaleAfter(window time.Duration) time.Duration { return 2*window + staleSlack }

// Fleet holds the recent trends of every GPU and workload. It is not safe for concurrent use.
type Fleet struct {
	settings  Settings
	byID      map[string]*gpu
	gpus      []*gpu // sorted by id, unless unsorted is set
	unsorted  bool
	workloads map[string]*workload // each as it was last seen, so that its history follows it to another GPU
	verdicts  *fleet.Fleet         // says which GPUs take work, and which must be emptied
	window    time.Duration        // of the latest trend
}

// kind holds what two GPUs must share for a workload to move between them.
type kind struct {
	simulated bool
	vendor    events.Vendor
	model     string // empty if the settings allow mixed models
}

// gpu is a GPU as its latest trend describes it.
type gpu struct {
	id        string
	node      string
	kind      kind
	slice     bool // it is a MIG slice
	allocated bool // a scheduler has given it to somebody

	windowEnd time.Time
	window    time.Duration
	coverage  float64 // the share of the window that was measured

	total      int64        // bytes; 0 if the total or the use is unknown
	used       int64        // bytes
	usedGrowth float64      // bytes a second; 0 unless the growth is steady
	loads      []windowLoad // the last horizon and one more window, oldest first

	unusedWindows int // how many of its latest windows in a row showed next to no use

	workloads    []*workload
	unattributed workload // the load and memory that no workload accounts for
}

// windowLoad is a GPU's load in the window that ends at endUS.
type windowLoad struct {
	endUS   int64
	load    float64 // NaN if unknown
	busiest float64 // the load of its busiest workload
}

// workload is a workload on one GPU.
type workload struct {
	name     string
	lastSeen time.Time
	history  history
	estimate
	load   float64 // in the latest window; NaN if unknown
	bytes  int64
	growth float64 // bytes a second; 0 unless the growth is steady
}

// NewFleet returns an empty fleet. The settings must have passed Check.
func NewFleet(settings Settings) *Fleet {
	return &Fleet{
		settings:  settings,
		byID:      map[string]*gpu{},
		workloads: map[string]*workload{},
		verdicts:  fleet.New(),
	}
}

// Window is the length of the latest trend's window, or 0 before the first.
func (f *Fleet) Window() time.Duration { return f.window }

// HasCredibleWindow reports whether a trend's window has a length that the planner believes.
func HasCredibleWindow(trend *events.Trend) bool {
	return trend.WindowMS > 0 && trend.WindowMS <= maxWindow.Milliseconds()
}

// Observe takes in a trend. One that is imported, untimely, repeated or older than its GPU's latest is ignored.
func (f *Fleet) Observe(trend *events.Trend) {
	if trend.Imported || trend.Untimely || !HasCredibleWindow(trend) {
		return
	}
	f.window = time.Duration(trend.WindowMS) * time.Millisecond
	f.verdicts.Apply(trend, trend.Time())

	workloadsByGPU := map[string][]*events.TrendSeries{}
	for i := range trend.Series {
		if series := &trend.Series[i]; series.Workload != nil {
			workloadsByGPU[series.GPUID] = append(workloadsByGPU[series.GPUID], series)
		}
	}

	// A series with no workload is a GPU's own.
	for i := range trend.Series {
		series := &trend.Series[i]
		if series.Workload != nil {
			continue
		}
		if g := f.findOrAddGPU(series.GPUID); g != nil && trend.Time().After(g.windowEnd) {
			f.updateGPU(g, trend, series)
			f.setWorkloads(g, series, workloadsByGPU[series.GPUID])
		}
	}
}

// ObserveState takes in a measurement, a fault, a drain or an undrain, for the verdicts on the GPUs.
func (f *Fleet) ObserveState(e events.Event, now time.Time) { f.verdicts.Apply(e, now) }

// ObserveListing takes in the drains and overrides that admission listed when it was asked at a time.
func (f *Fleet) ObserveListing(listing grants.Listing, asked time.Time) {
	f.verdicts.ApplyListing(listing, asked)
}

// Forget drops the GPUs and workloads that have long been silent.
func (f *Fleet) Forget(now time.Time) {
	f.verdicts.Forget(now.Add(-max(forgetNodeAfter, StaleAfter(f.window))))

	f.gpus = slices.DeleteFunc(f.gpus, func(g *gpu) bool {
		gone := now.Sub(g.windowEnd) > forgetGPUAfter*g.window
		if gone {
			delete(f.byID, g.id)
		}
		return gone
	})

	for name, w := range f.workloads {
		if now.Sub(w.lastSeen) > forgetWorkloadAfter*f.window+staleSlack {
			delete(f.workloads, name)
		}
	}
}

// findOrAddGPU returns nil for a new GPU if the fleet is full.
func (f *Fleet) findOrAddGPU(id string) *gpu {
	g := f.byID[id]
	if g == nil && len(f.gpus) < MaxGPUs {
		g = &gpu{id: id}
		f.byID[id] = g
		f.gpus = append(f.gpus, g)
		f.unsorted = true
	}
	return g
}

func (f *Fleet) sortedGPUs() []*gpu {
	if f.unsorted {
		slices.SortFunc(f.gpus, func(a, b *gpu) int { return strings.Compare(a.id, b.id) })
		f.unsorted = false
	}
	return f.gpus
}

// updateGPU takes in a GPU's own series.
func (f *Fleet) updateGPU(g *gpu, trend *events.Trend, series *events.TrendSeries) {
	g.node = trend.Node
	g.kind = kind{simulated: trend.Simulated, vendor: series.Vendor}
	if !f.settings.AllowMixedModels {
		g.kind.model = optional.OrZero(series.Name)
	}
	g.slice = series.ParentGPUID != nil
	g.allocated = len(series.AllocatedTo) > 0

	g.windowEnd = trend.Time()
	g.window = f.window
	g.coverage = series.Coverage

	g.used = bytesOf(series.MemoryUsedBytes)
	g.usedGrowth = steadyGrowth(series)
	g.total = 0
	if series.MemoryUsedBytes != nil && !series.Ended {
		g.total = bytesOf(series.MemoryTotalBytes)
	}

	if len(g.loads) > f.settings.HorizonWindows {
		g.loads = slices.Delete(g.loads, 0, 1)
	}
	g.loads = append(g.loads, windowLoad{endUS: trend.TimeUnixUS, load: loadOf(series)})

	g.unusedWindows++
	if g.total == 0 || !Unused(100*g.load(), g.used) {
		g.unusedWindows = 0
	}
}

// setWorkloads replaces a GPU's workloads with those of its latest window.
func (f *Fleet) setWorkloads(g *gpu, gpuSeries *events.TrendSeries, workloadSeries []*events.TrendSeries) {
	previous := g.workloads
	g.workloads = make([]*workload, 0, len(workloadSeries))
	latest := &g.loads[len(g.loads)-1]
	unattributedBytes := g.used

	for _, series := range workloadSeries {
		if series.Ended || len(g.workloads) == MaxWorkloadsPerGPU || *series.Workload == "" {
			continue
		}

		w := f.findOrNewWorkload(previous, *series.Workload)
		w.lastSeen = g.windowEnd
		w.growth = steadyGrowth(series)
		f.addWindow(w, loadOf(series), bytesOf(series.MemoryUsedBytes), bytesOf(series.MemoryPeakBytes))
		g.workloads = append(g.workloads, w)
		f.workloads[w.name] = w

		unattributedBytes -= w.bytes
		if w.load > latest.busiest {
			latest.busiest = w.load
		}
	}
	f.addWindow(&g.unattributed, unattributedLoad(gpuSeries, workloadSeries), max(unattributedBytes, 0), 0)

	// A GPU that cannot be read lists no processes, but those that it had may still need another GPU.
	verdict := f.verdicts.Judge(g.id, g.windowEnd)
	unreadable := verdict.State == events.HealthLost || (!verdict.Healthy() && gpuSeries.MemoryUsedBytes == nil)
	if len(g.workloads) == 0 && unreadable {
		g.workloads = slices.DeleteFunc(previous, func(w *workload) bool {
			return g.windowEnd.Sub(w.lastSeen) > forgetWorkloadAfter*g.window
		})
	}
}

// unattributedLoad is a GPU's load less that of its workloads. Each counts for the part of the window that it ran.
func unattributedLoad(gpuSeries *events.TrendSeries, workloadSeries []*events.TrendSeries) float64 {
	rest := loadOf(gpuSeries)
	for _, series := range workloadSeries {
		if load := loadOf(series); !math.IsNaN(load) && gpuSeries.Coverage > 0 {
			rest -= load * min(series.Coverage/gpuSeries.Coverage, 1)
		}
	}
	return max(rest, 0)
}

// findOrNewWorkload looks among a GPU's workloads. A new one starts with the history that it had on another GPU.
func (f *Fleet) findOrNewWorkload(present []*workload, name string) *workload {
	for _, w := range present {
		if w.name == name {
			return w
		}
	}

	w := &workload{name: name}
	if elsewhere := f.workloads[name]; elsewhere != nil {
		w.history = slices.Clone(elsewhere.history)
	}
	return w
}

// addWindow adds a window to a workload's history, and estimates its demand again.
func (f *Fleet) addWindow(w *workload, load float64, bytes, peakBytes int64) {
	w.load = load
	w.bytes = bytes

	size := f.settings.HistoryWindowSize
	latest := point{load: float32(load), memoryMiB: float32(max(peakBytes, bytes)) / mib}
	w.history = w.history.add(latest, size)
	w.estimate = w.history.estimate(size)

	if !f.settings.EnablePredictiveMigration && !math.IsNaN(load) {
		w.demand = demand{mean: load}
	}
}

// load is the GPU's load in its latest window, or NaN if that is unknown.
func (g *gpu) load() float64 { return g.loads[len(g.loads)-1].load }

func (g *gpu) windowStart() time.Time { return g.windowEnd.Add(-g.window) }

// outdated reports whether the GPU's latest trend is too old to describe the present.
func (g *gpu) outdated(now time.Time) bool { return now.Sub(g.windowEnd) > StaleAfter(g.window) }

// loadOf returns a series' mean as a fraction of one GPU, or NaN if it is missing or out of range.
func loadOf(series *events.TrendSeries) float64 {
	if percent := series.MeanPercent; percent != nil && *percent >= 0 && *percent <= 100*maxLoad {
		return *percent / 100
	}
	return math.NaN()
}

// bytesOf brings a size into range. An unknown one is 0.
func bytesOf(bytes *int64) int64 { return min(max(optional.OrZero(bytes), 0), maxBytes) }

// steadyGrowth is in bytes a second, or 0. A series has SecondsUntilFull only while its memory grows steadily.
func steadyGrowth(series *events.TrendSeries) float64 {
	if growth := optional.OrZero(series.MemoryGrowthBytesPerSecond); series.SecondsUntilFull != nil && growth > 0 {
		return min(growth, maxBytes)
	}
	return 0
}
