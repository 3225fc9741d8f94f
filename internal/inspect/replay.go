package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// replayWindow is the window of the trends that a replay makes for itself, unless its samples are further apart.
const replayWindow = time.Minute

// Replay returns what an inspector finds in a history, each finding in its last state, in the order of their opening.
//
// The history holds measurements, faults, grants and jobs, imported or not, in any order. A measurement may have only
// some of a node's GPUs, and may lack any reading. step is the spacing of samples that were thinned, or 0. No node is
// found silent, since the history of a job ends when the job does. The events are not changed.
func Replay(rules Rules, history []events.Event, step time.Duration) []*events.Finding {
	timeline := timelineOf(history, step)
	if len(timeline) == 0 {
		return nil
	}

	r := replay{Inspector: New(rules), places: map[string]int{}, series: map[string]*replayedSeries{}}
	for i, e := range timeline {
		now := e.Head().Time()
		r.Apply(e, now)
		if m, ok := e.(*events.Measurement); ok {
			r.applyOwnTrends(m)
		}

		// A check comes once a second at most, as it does live, and again when a fault has waited for its cause.
		next := now.Add(time.Hour)
		if i+1 < len(timeline) {
			next = timeline[i+1].Head().Time()
		}
		if next.Unix() > now.Unix() {
			r.checkAt(now)
		}
		if next.Sub(now) > causeWait {
			r.checkAt(now.Add(causeWait))
		}
	}
	return r.findings
}

// replay is one call of Replay.
type replay struct {
	*Inspector
	findings []*events.Finding
	places   map[string]int             // in findings, by id
	series   map[string]*replayedSeries // by GPU id
}

// replayedSeries stands in for the trends service on one GPU.
type replayedSeries struct {
	forecast.State
	endUS int64 // of its last window
}

func (r *replay) checkAt(now time.Time) {
	for _, f := range r.Check(now, Hearing{}) {
		if f.State == events.FindingClosed {
			r.findings[r.places[f.FindingID]] = f
			continue
		}
		r.places[f.FindingID] = len(r.findings)
		r.findings = append(r.findings, f)
	}
}

// applyOwnTrends ends the window of each GPU that has been sampled for long enough.
func (r *replay) applyOwnTrends(m *events.Measurement) {
	for i := range m.Devices {
		d := &m.Devices[i]
		s := r.series[d.GPUID]
		if s == nil {
			s = &replayedSeries{}
			r.series[d.GPUID] = s
		}

		// A window is a whole number of samples, and half of one allows for their jitter.
		intervalMS := max(optional.OrZero(d.IntervalMS), 1)
		windowMS := max(1, (replayWindow.Milliseconds()+intervalMS/2)/intervalMS) * intervalMS
		if d.MemoryUsed == nil || d.MemoryTotalBytes == nil || (m.TimeUnixUS-s.endUS)/1000 < windowMS-intervalMS/2 {
			continue
		}
		s.endUS = m.TimeUnixUS

		series := events.TrendSeries{
			GPUID:            d.GPUID,
			MeanPercent:      (*float64)(d.ComputeUtilization),
			MemoryUsedBytes:  (*int64)(d.MemoryUsed),
			MemoryTotalBytes: d.MemoryTotalBytes,
		}
		s.Advance(&series, m.TimeUnixUS, new(*d.MemoryTotalBytes-int64(*d.MemoryUsed)))
		r.applyTrend(&events.Trend{Envelope: m.Envelope, Node: m.Node, WindowMS: windowMS, Series: []events.TrendSeries{series}})
	}
}

// timelineOf puts copies of the events in order, as if they were live. The rows of one node's tick become one
// measurement, and each device gets an interval.
func timelineOf(history []events.Event, step time.Duration) []events.Event {
	var timeline []events.Event
	latest := map[string]*events.Measurement{} // by node

	for _, e := range slices.SortedStableFunc(slices.Values(history), compareTimes) {
		switch e := e.(type) {
		case *events.Fault:
			timeline = append(timeline, asLive(e))
		case *events.Grant:
			timeline = append(timeline, asLive(e))
		case *events.Job:
			timeline = append(timeline, asLive(e))

		case *events.Measurement:
			if m := latest[e.Node]; m != nil && isSameTick(m, e) {
				m.Devices = append(m.Devices, e.Devices...)
				m.Processes = append(m.Processes, e.Processes...)
				m.Workloads = append(m.Workloads, e.Workloads...)
				continue
			}

			m := asLive(e)
			m.Devices = slices.Clone(e.Devices)
			m.Processes = slices.Clone(e.Processes)
			m.Workloads = slices.Clone(e.Workloads)
			latest[e.Node] = m
			timeline = append(timeline, m)
		}
	}

	fillIntervals(timeline, step)
	return timeline
}

func compareTimes(a, b events.Event) int {
	return cmp.Compare(a.Head().TimeUnixUS, b.Head().TimeUnixUS)
}

// asLive copies an event, less its mark as imported.
func asLive[T any, P interface {
	*T
	events.Event
}](e P) P {
	copied := P(new(*e))
	copied.Head().Imported = false
	return copied
}

// isSameTick reports whether a later row belongs to a measurement: it does until a GPU comes again.
func isSameTick(m, later *events.Measurement) bool {
	for i := range later.Devices {
		isSame := func(d events.Device) bool { return d.GPUID == later.Devices[i].GPUID }
		if slices.ContainsFunc(m.Devices, isSame) {
			return false
		}
	}
	return later.Time().Sub(m.Time()) < replayWindow
}

// fillIntervals has each sample stand for the step at least. One with no interval gets its node's usual spacing.
func fillIntervals(timeline []events.Event, step time.Duration) {
	byNode := map[string][]*events.Measurement{}
	for _, e := range timeline {
		if m, ok := e.(*events.Measurement); ok {
			byNode[m.Node] = append(byNode[m.Node], m)
		}
	}

	for _, measurements := range byNode {
		usualMS := medianSpacingMS(measurements)
		for _, m := range measurements {
			for i := range m.Devices {
				d := &m.Devices[i]
				d.IntervalMS = new(max(cmp.Or(optional.OrZero(d.IntervalMS), usualMS), step.Milliseconds()))
			}
		}
	}
}

func medianSpacingMS(measurements []*events.Measurement) int64 {
	if len(measurements) < 2 {
		return 0
	}

	spacings := make([]int64, len(measurements)-1)
	for i := range spacings {
		spacings[i] = (measurements[i+1].TimeUnixUS - measurements[i].TimeUnixUS) / 1000
	}
	slices.Sort(spacings)
	return spacings[len(spacings)/2]
}
