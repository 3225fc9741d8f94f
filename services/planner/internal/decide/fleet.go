package decide

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// MaxGPUs and MaxWorkloadsPerGPU bound a Fleet's memory. What lies beyond is not planned for.
	MaxGPUs            = 100_000
	MaxWorkloadsPerGPU = 256

	staleSlack   = 15 * time.Second // what closing a window and delivering its trend may take
	unseenFor    = 10               // windows for which a workload is remembered once no GPU lists it
	forgetAfter  = 1000             // windows after which a silent GPU is dropped
	mostLoad     = 100              // GPUs' worth; a larger figure is garbage
	mostBytes    = 1 << 50
	longestTrend = 24 * time.Hour
)

// StaleAfter is the age at which a trend of this window no longer describes the present.
func StaleAfter(window time.Duration) time.Duration { return 2*window + staleSlack }

// Fleet holds the recent trends of every GPU and workload. It is not safe for concurrent use.
type Fleet struct {
	settings  Settings
	byID      map[string]*gpu
	gpus      []*gpu // sorted by id, unless unsorted is set
	unsorted  bool
	workloads map[string]*tenant // where each was last seen, so that its history follows it
	faults    map[string]fault
	window    time.Duration
}

// kind holds what two GPUs must share for a workload to move between them.
type kind struct {
	simulated bool
	vendor    events.Vendor
	model     string
}

type gpu struct {
	id, node    string
	kind        kind
	slice       bool
	health      events.Health
	allocated   bool      // a scheduler has given it to somebody
	end         time.Time // of its latest window
	window      time.Duration
	coverage    float64
	total, used int64     // bytes; total is 0 if either is unknown
	loads       []reading // the last horizon or so
	growth      float64   // bytes a second, if steady
	tenants     []*tenant
	rest        tenant // what no workload accounts for
}

// reading is a GPU's load in the window that ends at endUS.
type reading struct {
	endUS   int64
	load    float64
	busiest float64 // the load of its busiest workload
}

// tenant is a workload on one GPU.
type tenant struct {
	name    string
	seen    time.Time
	history history
	estimate
	load   float64 // in the latest window; NaN if unknown
	bytes  int64
	growth float64 // bytes a second, if steady
}

type fault struct {
	kind   events.FaultKind
	detail string
}

// NewFleet returns an empty fleet. The settings must have passed Check.
func NewFleet(settings Settings) *Fleet {
	return &Fleet{settings: settings, byID: map[string]*gpu{}, workloads: map[string]*tenant{}, faults: map[string]fault{}}
}

// Window is the length of the latest trend's window, or 0 before the first.
func (f *Fleet) Window() time.Duration { return f.window }

// Observe takes in a trend. One that is imported, untimely, repeated or older than its GPU's latest is ignored.
func (f *Fleet) Observe(t *events.Trend) {
	if t.Imported || t.Untimely || t.WindowMS <= 0 || t.WindowMS > longestTrend.Milliseconds() {
		return
	}
	f.window = time.Duration(t.WindowMS) * time.Millisecond
	workloads := map[string][]*events.TrendSeries{}
	for i := range t.Series {
		if s := &t.Series[i]; s.Workload != nil {
			workloads[s.GPUID] = append(workloads[s.GPUID], s)
		}
	}
	for i := range t.Series {
		s := &t.Series[i]
		if s.Workload != nil {
			continue
		}
		if g := f.gpu(s.GPUID); g != nil && t.Time().After(g.end) {
			f.describe(g, t, s)
			f.house(g, s, workloads[s.GPUID])
		}
	}
}

// ObserveFault takes a GPU with a hardware fault out of service, or returns a lost one that has recovered.
func (f *Fleet) ObserveFault(e *events.Fault) {
	if e.Imported || e.GPUID == nil {
		return
	}
	old, known := f.faults[*e.GPUID]
	passing := old.kind == events.FaultLost || old.kind == events.FaultStalled
	switch {
	case e.Kind == events.FaultRecovered:
		if passing {
			delete(f.faults, *e.GPUID)
		}
	case e.Class == events.ClassHardware && (passing || !known && len(f.faults) < MaxGPUs):
		f.faults[*e.GPUID] = fault{e.Kind, e.Detail}
	}
}

// ClearFault returns a GPU to service, as an operator's undrain does.
func (f *Fleet) ClearFault(gpuID string) { delete(f.faults, gpuID) }

// Forget drops the GPUs and workloads that have long been silent.
func (f *Fleet) Forget(now time.Time) {
	f.gpus = slices.DeleteFunc(f.gpus, func(g *gpu) bool {
		gone := now.Sub(g.end) > forgetAfter*g.window
		if gone {
			delete(f.byID, g.id)
			delete(f.faults, g.id)
		}
		return gone
	})
	for name, t := range f.workloads {
		if now.Sub(t.seen) > unseenFor*f.window+staleSlack {
			delete(f.workloads, name)
		}
	}
}

func (f *Fleet) gpu(id string) *gpu {
	g := f.byID[id]
	if g == nil && len(f.gpus) < MaxGPUs {
		g = &gpu{id: id}
		f.byID[id], f.gpus, f.unsorted = g, append(f.gpus, g), true
	}
	return g
}

func (f *Fleet) sorted() []*gpu {
	if f.unsorted {
		slices.SortFunc(f.gpus, func(a, b *gpu) int { return strings.Compare(a.id, b.id) })
		f.unsorted = false
	}
	return f.gpus
}

func (f *Fleet) describe(g *gpu, t *events.Trend, s *events.TrendSeries) {
	g.node, g.end, g.window, g.coverage = t.Node, t.Time(), f.window, s.Coverage
	g.kind = kind{simulated: t.Simulated, vendor: s.Vendor}
	if !f.settings.AllowMixedModels {
		g.kind.model = value(s.Name)
	}
	g.slice, g.health, g.allocated = s.ParentGPUID != nil, value(s.Health), len(s.AllocatedTo) > 0
	g.total, g.used, g.growth = 0, bytesOf(s.MemoryUsedBytes), steadyGrowth(s)
	if s.MemoryUsedBytes != nil && !s.Ended {
		g.total = bytesOf(s.MemoryTotalBytes)
	}
	if len(g.loads) > f.settings.HorizonWindows {
		g.loads = slices.Delete(g.loads, 0, 1)
	}
	g.loads = append(g.loads, reading{endUS: t.TimeUnixUS, load: loadOf(s)})
}

// house replaces a GPU's tenants with those of its latest window.
func (f *Fleet) house(g *gpu, own *events.TrendSeries, workloads []*events.TrendSeries) {
	before := g.tenants
	g.tenants = make([]*tenant, 0, len(workloads))
	restLoad, restBytes := loadOf(own), g.used
	for _, s := range workloads {
		if s.Ended || len(g.tenants) == MaxWorkloadsPerGPU || *s.Workload == "" {
			continue
		}
		t := f.tenant(before, *s.Workload)
		t.seen, t.growth = g.end, steadyGrowth(s)
		f.record(t, loadOf(s), bytesOf(s.MemoryUsedBytes), bytesOf(s.MemoryPeakBytes))
		g.tenants, f.workloads[t.name] = append(g.tenants, t), t
		restBytes -= t.bytes
		if latest := &g.loads[len(g.loads)-1]; t.load > latest.busiest {
			latest.busiest = t.load
		}
	}
	for _, s := range workloads {
		if load := loadOf(s); !math.IsNaN(load) && own.Coverage > 0 {
			restLoad -= load * min(s.Coverage/own.Coverage, 1)
		}
	}
	f.record(&g.rest, max(restLoad, 0), max(restBytes, 0), 0)
	if len(g.tenants) == 0 && g.health == events.HealthLost { // it lists no processes, but they need a new home
		g.tenants = slices.DeleteFunc(before, func(t *tenant) bool { return g.end.Sub(t.seen) > unseenFor*g.window })
	}
}

func (f *Fleet) tenant(present []*tenant, name string) *tenant {
	for _, t := range present {
		if t.name == name {
			return t
		}
	}
	t := &tenant{name: name}
	if elsewhere := f.workloads[name]; elsewhere != nil {
		t.history = slices.Clone(elsewhere.history)
	}
	return t
}

func (f *Fleet) record(t *tenant, load float64, bytes, peak int64) {
	size := f.settings.HistoryWindowSize
	t.load, t.bytes = load, bytes
	t.history = t.history.add(point{float32(load), float32(max(peak, bytes)) / (1 << 20)}, size)
	t.estimate = t.history.estimate(size)
	if !f.settings.EnablePredictiveMigration && !math.IsNaN(load) {
		t.demand = demand{mean: load}
	}
}

// load is the GPU's in its latest window, or NaN if that is unknown.
func (g *gpu) load() float64 { return g.loads[len(g.loads)-1].load }

func loadOf(s *events.TrendSeries) float64 {
	if p := s.MeanPercent; p != nil && *p >= 0 && *p <= 100*mostLoad {
		return *p / 100
	}
	return math.NaN()
}

func bytesOf(p *int64) int64 { return min(max(value(p), 0), mostBytes) }

func steadyGrowth(s *events.TrendSeries) float64 {
	if growth := value(s.MemoryGrowthBytesPerSecond); s.SecondsUntilFull != nil && growth > 0 {
		return min(growth, mostBytes)
	}
	return 0
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
