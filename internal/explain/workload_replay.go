package explain

import (
	"context"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/inspect"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// The bounds of a replay. Of a larger job it takes the last part, which tells most about its end.
const (
	maxReplayedTicks = 200_000 // each is one GPU's
	maxReplayedSteps = 50_000
	// maxTicksWithLinks is lower, because a further reading costs more to read.
	maxTicksWithLinks = 25_000
	maxReplayedGrants = 1000

	// The rules' shortest spans are ten minutes, which still hold several of the longest steps.
	shortestStep = 30 * time.Second
	longestStep  = 2 * time.Minute
	// usualInterval stands in for one that is unknown.
	usualInterval = 5 * time.Second
)

// replayPlan says which samples a replay reads.
type replayPlan struct {
	since     time.Time
	step      time.Duration
	withLinks bool
}

func planReplay(since, until time.Time, gpus int, interval time.Duration) replayPlan {
	gpus = max(gpus, 1)
	interval = min(max(interval, time.Second), time.Hour)

	// gpuTime is the span that is read, summed over the GPUs.
	mostGPUTime := min(maxReplayedTicks*interval, maxReplayedSteps*max(longestStep, interval))
	span := min(until.Sub(since), mostGPUTime/time.Duration(gpus))
	gpuTime := span * time.Duration(gpus)
	step := (gpuTime / maxReplayedSteps).Truncate(shortestStep) + shortestStep

	return replayPlan{
		since:     until.Add(-span),
		step:      min(step, longestStep),
		withLinks: gpus > 1 && gpuTime/interval <= maxTicksWithLinks,
	}
}

// replay runs the inspector's rules over the workload's stored samples, and notes each GPU's readings on the way.
func (s *Story) replay(ctx context.Context, db *query.DB, scope query.WorkloadScope) ([]*events.Finding, error) {
	if s.EndedAt != nil {
		scope.Until = s.EndedAt.Add(time.Microsecond)
	}
	if !scope.Until.After(scope.Since) {
		return nil, nil
	}
	plan := planReplay(scope.Since, scope.Until, len(scope.GPUIDs), s.shortestInterval())
	s.replayedPart = plan.since.After(scope.Since)
	scope.Since = plan.since

	samples, err := db.ThinnedSamples(ctx, scope, plan.step)
	if err != nil || len(samples) == 0 {
		return nil, err
	}
	s.InspectedSince = new(samples[0].Time.UTC())
	s.noteReadings(samples)

	var links []query.ThinnedReading
	if plan.withLinks {
		links, err = db.LowestReadings(ctx, scope, plan.step, readings.PCIeWidth.Key, readings.NVLinksUp.Key)
		if err != nil {
			return nil, err
		}
	}
	grants, err := db.HeldGrants(ctx, scope, maxReplayedGrants)
	if err != nil {
		return nil, err
	}

	history := slices.Concat(measurementsOf(samples, links), s.grantEvents(grants), s.faultEvents(), s.jobEvents(scope.Since))
	return inspect.Replay(inspect.Rules{}, history, plan.step), nil
}

func (s *Story) shortestInterval() time.Duration {
	var known []time.Duration
	for _, gpu := range s.GPUs {
		if gpu.IntervalMS != nil {
			known = append(known, time.Duration(*gpu.IntervalMS)*time.Millisecond)
		}
	}
	if len(known) == 0 {
		return usualInterval
	}
	return slices.Min(known)
}

// noteReadings gives each GPU its mean clock and its highest temperature over the steps in which the workload was on it.
func (s *Story) noteReadings(samples []query.ThinnedSample) {
	clocks := map[string][]int64{}
	temperatures := map[string][]float64{}
	for _, sample := range samples {
		if !slices.ContainsFunc(sample.OwnerWorkloads, func(w *string) bool { return w != nil && *w == s.Workload }) {
			continue
		}
		if sample.SMClockMHz != nil {
			clocks[sample.GPUID] = append(clocks[sample.GPUID], *sample.SMClockMHz)
		}
		if sample.TemperatureCelsius != nil {
			temperatures[sample.GPUID] = append(temperatures[sample.GPUID], *sample.TemperatureCelsius)
		}
	}

	for i := range s.GPUs {
		gpu := &s.GPUs[i]
		if own := clocks[gpu.GPUID]; len(own) > 0 {
			var sum int64
			for _, clock := range own {
				sum += clock
			}
			gpu.SMClockMHz = new(sum / int64(len(own)))
		}
		if own := temperatures[gpu.GPUID]; len(own) > 0 {
			gpu.PeakTemperatureCelsius = new(slices.Max(own))
		}
	}
}

// measurementsOf turns each row back into a measurement of one GPU.
func measurementsOf(samples []query.ThinnedSample, further []query.ThinnedReading) (history []events.Event) {
	type tick struct {
		gpuID  string
		unixUS int64
	}
	readingsAt := map[tick]events.Readings{}
	for _, r := range further {
		key := tick{gpuID: r.GPUID, unixUS: r.Time.UnixMicro()}
		if readingsAt[key] == nil {
			readingsAt[key] = events.Readings{}
		}
		readingsAt[key][r.Reading] = &r.Value
	}

	for _, sample := range samples {
		m := measurementOf(sample)
		m.Devices[0].Readings = readingsAt[tick{gpuID: sample.GPUID, unixUS: m.TimeUnixUS}]
		history = append(history, m)
	}
	return history
}

func measurementOf(sample query.ThinnedSample) *events.Measurement {
	device := events.Device{
		GPUID:               sample.GPUID,
		ParentGPUID:         sample.ParentGPUID,
		DeviceIndex:         sample.DeviceIndex,
		Name:                sample.GPUName,
		IntervalMS:          sample.IntervalMS,
		Health:              (*events.Health)(sample.Health),
		ComputeUtilization:  (*events.Percent)(sample.UtilizationPercent),
		SMActivePercent:     sample.SMActivePercent,
		TensorActivePercent: sample.TensorActivePercent,
		MemoryCopyPercent:   sample.MemoryCopyPercent,
		PowerWatts:          sample.PowerWatts,
		TemperatureCelsius:  sample.TemperatureCelsius,
		SMClockMHz:          sample.SMClockMHz,
		MemoryUsed:          (*events.Bytes)(sample.MemoryUsedBytes),
		MemoryTotalBytes:    sample.MemoryTotalBytes,
		Allocations:         []events.Allocation{},
	}
	m := &events.Measurement{
		Envelope:  envelopeAt(events.TypeMeasurement, sample.Time, sample.Simulated),
		Node:      sample.Node,
		Processes: []events.Process{},
	}

	for i, workload := range sample.OwnerWorkloads {
		if workload != nil {
			m.Workloads = append(m.Workloads, events.Workload{Workload: *workload, UserName: sample.OwnerUserNames[i]})
		}
		if source := sample.OwnerSources[i]; source != nil && workload != nil {
			device.Allocations = append(device.Allocations, events.Allocation{Workload: *workload, Source: *source})
			continue
		}

		m.Processes = append(m.Processes, events.Process{
			GPUID:              sample.GPUID,
			Workload:           workload,
			UserName:           sample.OwnerUserNames[i],
			GrantID:            sample.OwnerGrantIDs[i],
			ComputeUtilization: (*events.Percent)(sample.OwnerUtilizationPercent[i]),
			MemoryUsed:         (*events.Bytes)(sample.OwnerMemoryUsedBytes[i]),
		})
	}

	m.Devices = []events.Device{device}
	return m
}

func (s *Story) grantEvents(grants []query.HeldGrant) (history []events.Event) {
	for _, held := range grants {
		granted := events.Grant{
			Envelope:      envelopeAt(events.TypeGrant, held.StartedAt, s.Simulated),
			Action:        events.GrantGranted,
			Node:          held.Node,
			GrantID:       held.GrantID,
			GPUIDs:        held.GPUIDs,
			GrantBytes:    optional.OrZero(held.AllocatedBytes),
			Whole:         held.Whole,
			Workload:      s.Workload,
			UserName:      optional.OrZero(s.UserName),
			Name:          optional.OrZero(s.Name),
			GrantedUnixUS: new(held.StartedAt.UnixMicro()),
		}
		history = append(history, &granted)

		if held.EndedAt != nil {
			released := granted
			released.Envelope = envelopeAt(events.TypeGrant, *held.EndedAt, s.Simulated)
			released.Action = events.GrantReleased
			history = append(history, &released)
		}
	}
	return history
}

func (s *Story) faultEvents() (history []events.Event) {
	for _, fault := range s.Faults {
		history = append(history, &events.Fault{
			Envelope: envelopeAt(events.TypeFault, fault.Time, s.Simulated),
			Node:     fault.Node,
			GPUID:    fault.GPUID,
			Kind:     events.FaultKind(fault.Kind),
			Class:    events.FaultClass(fault.Class),
			Code:     fault.Code,
			Detail:   fault.Detail,
		})
	}
	return history
}

// jobEvents give the rules the workload's name, and its end, which closes what is open.
func (s *Story) jobEvents(since time.Time) []events.Event {
	job := func(at time.Time, state events.JobState) events.Event {
		return &events.Job{
			Envelope: envelopeAt(events.TypeJob, at, s.Simulated),
			Workload: s.Workload,
			Name:     s.Name,
			UserName: s.UserName,
			State:    &state,
		}
	}

	history := []events.Event{job(since, events.JobRunning)}
	if s.EndedAt != nil {
		history = append(history, job(s.EndedAt.Add(time.Second), events.JobEnded))
	}
	return history
}

func envelopeAt(t events.Type, at time.Time, simulated bool) events.Envelope {
	return events.Envelope{Type: t, TimeUnixUS: at.UnixMicro(), Simulated: simulated}
}
