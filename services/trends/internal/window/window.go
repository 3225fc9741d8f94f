package window

import (
	"time"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/libs/events"
)

// The limits of one node's window. What lies beyond them is left out.
const (
	maxSeries          = 2048
	maxWorkloadsPerGPU = 256
	maxAllocations     = 64
	// maxMeasurements bounds the ids that are remembered to find repeats. Past it, a measurement is taken only if it
	// is later than all before it.
	maxMeasurements = 1 << 16
	// MaxName is the longest name of a node, GPU, model or workload, in bytes.
	MaxName = 512
)

// window adds up the measurements of one node whose times fall in (end - length, end].
type window struct {
	number        int64
	length        time.Duration
	firstSequence uint64              // of its first measurement in the stream
	seen          map[uint64]struct{} // a hash of each measurement's id and time
	lastUS        int64               // the time of its latest measurement, or its start if it has none
	untimely      bool
	gpus          map[string]*gpu
	seriesCount   int // its GPUs, and the workloads on each
}

// gpu holds the sums of one GPU, and of each workload on it.
type gpu struct {
	sums
	device       deviceInfo // from its latest measurement
	lastListedUS int64      // the latest measurement that had the GPU, or a process on it
	workloads    map[string]*sums
}

// deviceInfo is what a trend repeats about a device, as opposed to what it adds up.
type deviceInfo struct {
	vendor      events.Vendor
	name        *string
	parentGPUID *string
	health      *events.Health
	totalBytes  *int64
	allocatedTo []string
}

// workloadKey names a workload on one GPU.
type workloadKey struct {
	gpuID    string
	workload string
}

func newWindow(number int64, length time.Duration, sequence uint64) *window {
	w := &window{
		number:        number,
		length:        length,
		firstSequence: sequence,
		seen:          map[uint64]struct{}{},
		gpus:          map[string]*gpu{},
	}
	w.lastUS = w.endUS() - length.Microseconds()
	return w
}

func (w *window) endUS() int64 { return w.number * w.length.Microseconds() }

// add takes a measurement that the stream stored at the given time, and reports false for a repeat.
func (w *window) add(m *events.Measurement, stored time.Time) bool {
	if !w.remember(m) {
		return false
	}

	// The time since the previous measurement stands in for an interval that is unknown.
	fallbackMS := max(float64(m.TimeUnixUS-w.lastUS)/1000, 1)
	if m.TimeUnixUS >= w.lastUS {
		w.lastUS = m.TimeUnixUS
		w.untimely = stored.Sub(m.Time()).Abs() > Tolerance
	}

	intervals := make(map[string]*int64, len(m.Devices))
	for i := range m.Devices {
		device := &m.Devices[i]
		if g := w.listGPU(device.GPUID, m.TimeUnixUS); g != nil {
			g.addDevice(device, m.TimeUnixUS, fallbackMS)
			intervals[device.GPUID] = device.IntervalMS
		}
	}

	keys, samples := byWorkload(m.Processes, intervals)
	for i, key := range keys {
		if s := w.listWorkload(key, m.TimeUnixUS); s != nil {
			s.add(samples[i], m.TimeUnixUS, fallbackMS)
		}
	}
	return true
}

// remember notes a measurement, and reports whether it is new to the window.
func (w *window) remember(m *events.Measurement) bool {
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

// listGPU notes that a measurement names a GPU, and returns its sums. It returns nil for one beyond the limits.
func (w *window) listGPU(id string, timeUS int64) *gpu {
	g := w.gpus[id]
	if g == nil {
		if id == "" || len(id) > MaxName || w.seriesCount == maxSeries {
			return nil
		}

		g = &gpu{workloads: map[string]*sums{}}
		w.gpus[id] = g
		w.seriesCount++
	}

	g.lastListedUS = max(g.lastListedUS, timeUS)
	return g
}

// listWorkload is listGPU for a workload on a GPU.
func (w *window) listWorkload(key workloadKey, timeUS int64) *sums {
	g := w.listGPU(key.gpuID, timeUS)
	if g == nil {
		return nil
	}

	if s := g.workloads[key.workload]; s != nil {
		return s
	}
	if len(g.workloads) >= maxWorkloadsPerGPU || w.seriesCount >= maxSeries || len(key.workload) > MaxName {
		return nil
	}

	s := new(sums)
	g.workloads[key.workload] = s
	w.seriesCount++
	return s
}

// byWorkload adds up the processes of each workload on each GPU, and returns the keys and their samples in the order of
// first appearance. A process with no interval of its own takes its GPU's, from intervals.
func byWorkload(processes []events.Process, intervals map[string]*int64) (keys []workloadKey, samples []sample) {
	index := make(map[workloadKey]int, len(processes))

	for i := range processes {
		p := &processes[i]
		if p.Workload == nil || *p.Workload == "" {
			continue
		}

		key := workloadKey{gpuID: p.GPUID, workload: *p.Workload}
		at, known := index[key]
		if !known {
			at = len(keys)
			index[key] = at
			keys = append(keys, key)
			samples = append(samples, sample{intervalMS: intervals[p.GPUID]})
		}

		samples[at].include(p.ComputeUtilization, p.MemoryUsed)
		if p.IntervalMS != nil {
			samples[at].intervalMS = p.IntervalMS
		}
	}
	return keys, samples
}

func (g *gpu) addDevice(d *events.Device, timeUS int64, fallbackMS float64) {
	if timeUS >= g.lastUS {
		g.device = infoOf(d)
	}

	s := sample{intervalMS: d.IntervalMS}
	s.include(d.ComputeUtilization, d.MemoryUsed)
	g.add(s, timeUS, fallbackMS)
}

// infoOf takes a device's description, within the limits on names and counts.
func infoOf(d *events.Device) deviceInfo {
	info := deviceInfo{
		name:        truncate(d.Name),
		parentGPUID: truncate(d.ParentGPUID),
		health:      truncate(d.Health),
		totalBytes:  d.MemoryTotalBytes,
	}
	if len(d.Vendor) <= MaxName {
		info.vendor = d.Vendor
	}

	for _, a := range d.Allocations[:min(len(d.Allocations), maxAllocations)] {
		// Only a scheduler allocates a GPU. A container merely sees it.
		if a.Source == "kubernetes" || a.Source == "slurm" {
			info.allocatedTo = append(info.allocatedTo, *truncate(&a.Workload))
		}
	}
	return info
}

// truncate cuts a name to MaxName bytes.
func truncate[T ~string](text *T) *T {
	if text != nil && len(*text) > MaxName {
		return new((*text)[:MaxName])
	}
	return text
}
