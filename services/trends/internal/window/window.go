package window

import (
	"time"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/libs/events"
)

// The limits of one node's window. What lies beyond them is left out.
const (
	maxSeries       = 2048
	maxPerGPU       = 256
	maxAllocations  = 64
	maxMeasurements = 1 << 16 // past it, only one later than all before is taken
	// MaxName is the longest name of a node, GPU, model or workload, in bytes.
	MaxName = 512
)

// window is the measurements of one node that fall in (end - length, end].
type window struct {
	number   int64
	length   time.Duration
	sequence uint64 // of its first measurement
	seen     map[uint64]struct{}
	lastUS   int64
	untimely bool
	gpus     map[string]*gpu
	series   int
}

type gpu struct {
	sums
	device    facts // from its last record
	listedUS  int64 // the last measurement that had it, or a process on it
	workloads map[string]*sums
}

type facts struct {
	vendor      events.Vendor
	name        *string
	parent      *string
	health      *events.Health
	total       *int64
	allocatedTo []string
}

// sums gathers one series' samples.
type sums struct {
	lastUS      int64
	measuredMS  float64 // that had any reading
	loadMS      float64 // that had a utilisation
	load, peak  float64 // load is weighted by milliseconds
	memoryUS    int64   // of the last memory reading; 0 if there was none
	memory      int64
	memoryAtTop int64
}

// sample is a series' readings in one measurement.
type sample struct {
	load       float64
	memory     int64
	hasLoad    bool
	hasMemory  bool
	intervalMS *int64
}

type seriesKey struct{ gpu, workload string }

func newWindow(number int64, length time.Duration, sequence uint64) *window {
	w := &window{number: number, length: length, sequence: sequence, seen: map[uint64]struct{}{}, gpus: map[string]*gpu{}}
	w.lastUS = w.endUS() - length.Microseconds()
	return w
}

func (w *window) endUS() int64 { return w.number * w.length.Microseconds() }

func (w *window) add(m *events.Measurement, stored time.Time) bool {
	if !w.isNew(m) {
		return false
	}
	sincePrevious := max(float64(m.TimeUnixUS-w.lastUS)/1000, 1) // stands in for an unknown interval
	if m.TimeUnixUS >= w.lastUS {
		w.lastUS, w.untimely = m.TimeUnixUS, stored.Sub(m.Time()).Abs() > Tolerance
	}
	intervals := make(map[string]*int64, len(m.Devices))
	for i := range m.Devices {
		if d := &m.Devices[i]; w.gpu(d.GPUID, m.TimeUnixUS) != nil {
			w.gpus[d.GPUID].addDevice(d, m.TimeUnixUS, sincePrevious)
			intervals[d.GPUID] = d.IntervalMS
		}
	}
	order, samples := byWorkload(m.Processes, intervals)
	for i, key := range order {
		if s := w.workload(key, m.TimeUnixUS); s != nil {
			s.add(samples[i], m.TimeUnixUS, sincePrevious)
		}
	}
	return true
}

func (w *window) isNew(m *events.Measurement) bool {
	id := xxh3.HashStringSeed(m.ID, uint64(m.TimeUnixUS))
	if _, repeat := w.seen[id]; repeat {
		return false
	}
	if len(w.seen) == maxMeasurements {
		return m.TimeUnixUS > w.lastUS
	}
	w.seen[id] = struct{}{}
	return true
}

func (w *window) gpu(id string, timeUS int64) *gpu {
	g := w.gpus[id]
	if g == nil {
		if id == "" || len(id) > MaxName || w.series == maxSeries {
			return nil
		}
		g = &gpu{workloads: map[string]*sums{}}
		w.gpus[id], w.series = g, w.series+1
	}
	g.listedUS = max(g.listedUS, timeUS)
	return g
}

func (w *window) workload(key seriesKey, timeUS int64) *sums {
	g := w.gpu(key.gpu, timeUS)
	if g == nil {
		return nil
	}
	s := g.workloads[key.workload]
	if s == nil && len(g.workloads) < maxPerGPU && w.series < maxSeries && len(key.workload) <= MaxName {
		s = new(sums)
		g.workloads[key.workload], w.series = s, w.series+1
	}
	return s
}

// byWorkload adds up the processes of each workload on each GPU.
func byWorkload(processes []events.Process, intervals map[string]*int64) (order []seriesKey, samples []sample) {
	index := make(map[seriesKey]int, len(processes))
	for i := range processes {
		p := &processes[i]
		if p.Workload == nil || *p.Workload == "" {
			continue
		}
		key := seriesKey{p.GPUID, *p.Workload}
		at, known := index[key]
		if !known {
			at, order, samples = len(order), append(order, key), append(samples, sample{intervalMS: intervals[p.GPUID]})
			index[key] = at
		}
		samples[at].include(p.ComputeUtilization, p.MemoryUsed)
		if p.IntervalMS != nil {
			samples[at].intervalMS = p.IntervalMS
		}
	}
	return order, samples
}

func (s *sample) include(load *events.Percent, memory *events.Bytes) {
	if load != nil && *load >= 0 { // false for NaN
		s.load, s.hasLoad = min(s.load+float64(*load), 100), true
	}
	if memory != nil && *memory >= 0 && *memory < 1<<50 {
		s.memory, s.hasMemory = min(s.memory+int64(*memory), 1<<50), true
	}
}

func (g *gpu) addDevice(d *events.Device, timeUS int64, sincePrevious float64) {
	if timeUS >= g.lastUS {
		g.device = factsOf(d)
	}
	s := sample{intervalMS: d.IntervalMS}
	s.include(d.ComputeUtilization, d.MemoryUsed)
	g.add(s, timeUS, sincePrevious)
}

func factsOf(d *events.Device) facts {
	f := facts{name: short(d.Name), parent: short(d.ParentGPUID), health: short(d.Health), total: d.MemoryTotalBytes}
	if len(d.Vendor) <= MaxName {
		f.vendor = d.Vendor
	}
	for _, a := range d.Allocations[:min(len(d.Allocations), maxAllocations)] {
		if a.Source == "kubernetes" || a.Source == "slurm" { // a container merely sees its GPUs
			f.allocatedTo = append(f.allocatedTo, *short(&a.Workload))
		}
	}
	return f
}

func short[T ~string](text *T) *T {
	if text != nil && len(*text) > MaxName {
		return new((*text)[:MaxName])
	}
	return text
}

func (s *sums) add(v sample, timeUS int64, ms float64) {
	if v.intervalMS != nil && *v.intervalMS > 0 {
		ms = float64(*v.intervalMS)
	}
	s.lastUS = max(s.lastUS, timeUS)
	if v.hasLoad || v.hasMemory {
		s.measuredMS += ms
	}
	if v.hasLoad {
		s.loadMS, s.load, s.peak = s.loadMS+ms, s.load+v.load*ms, max(s.peak, v.load)
	}
	if v.hasMemory {
		s.memoryAtTop = max(s.memoryAtTop, v.memory)
		if timeUS >= s.memoryUS {
			s.memoryUS, s.memory = timeUS, v.memory
		}
	}
}
