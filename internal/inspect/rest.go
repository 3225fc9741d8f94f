package inspect

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
)

// Rest is what proves that a real workload is idle, well enough to end it. It goes by the rule of the idle finding,
// and asks two things more: no run of samples is missing, and the GPU itself is idle. A busy GPU may be doing this
// workload's work under another name, as that of someone who has logged in to the node.
type Rest struct {
	// Nodes are those whose fresh measurements show the workload, sorted.
	Nodes []string
	// GPUs counts those that a scheduler gave it. On a node that names none, it counts those that it runs on.
	GPUs int
	// Idle says that each of its GPUs was idle at its latest sample, however old that is.
	Idle bool
	// Fresh says that all those samples are recent, and come from nodes whose names are their own.
	Fresh bool
	// Since and Until bound the time in which all its GPUs were idle, if Idle is set.
	Since time.Time
	Until time.Time
	// Busy is the last sample at which it used a GPU, or the zero time.
	Busy time.Time
}

// noteRest extends or ends the holding's unbroken rest.
func (h *holding) noteRest(t tick) {
	gpuIsBusy := number(h.gpu.ComputeUtilization) >= fleet.IdleBelowPercent
	intervalMS := optional.OrZero(h.gpu.IntervalMS)
	missesSamples := t.afterGap || (intervalMS > 0 && (t.timeUS-h.restedUS)/2000 > intervalMS)

	switch {
	case !h.isIdle() || gpuIsBusy:
		h.restUS = 0
	case h.restUS == 0 || missesSamples:
		h.restUS = t.timeUS
	}
	h.restedUS = t.timeUS
}

// Rests describes each workload that holds a GPU and is not simulated, by its name.
func (in *Inspector) Rests(now time.Time) map[string]Rest {
	rests := make(map[string]Rest, len(in.jobs))
	for _, j := range in.jobs {
		if !j.simulated && len(j.holdings) > 0 {
			rests[j.workload] = j.rest(now)
		}
	}
	return rests
}

func (j *job) rest(now time.Time) Rest {
	rest := Rest{Idle: true, Fresh: true, GPUs: j.countGPUs()}
	var sinceUS, busyUS int64
	untilUS := j.holdings[0].seenUS

	for _, h := range j.holdings {
		if h.isCurrent(now) {
			rest.Nodes = append(rest.Nodes, h.gpu.Node.Name)
		}
		rest.Idle = rest.Idle && h.restUS != 0
		rest.Fresh = rest.Fresh && h.isCurrent(now) && len(h.gpu.Node.Conflict) == 0

		sinceUS = max(sinceUS, h.restUS)
		untilUS = min(untilUS, h.seenUS)
		busyUS = max(busyUS, h.busyUS)
	}

	slices.Sort(rest.Nodes)
	rest.Nodes = slices.Compact(rest.Nodes)
	rest.Since = time.UnixMicro(sinceUS)
	rest.Until = time.UnixMicro(untilUS)
	if busyUS > 0 {
		rest.Busy = time.UnixMicro(busyUS)
	}
	return rest
}

// countGPUs leaves out a GPU that the job merely strays onto, which must not stand in for one that is not measured.
func (j *job) countGPUs() int {
	allocates := map[string]bool{} // by node
	for _, h := range j.holdings {
		if h.allocated {
			allocates[h.gpu.Node.Name] = true
		}
	}

	count := 0
	for _, h := range j.holdings {
		if h.allocated || !allocates[h.gpu.Node.Name] {
			count++
		}
	}
	return count
}

// Nodes returns the fleet as the evidence has it, sorted by name.
func (in *Inspector) Nodes() []*fleet.Node { return in.fleet.Nodes() }
