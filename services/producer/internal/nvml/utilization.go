//go:build linux && cgo

package nvml

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const (
	// clockSlack is how far ahead of our clock a sample's may be, in microseconds.
	clockSlack = 1_000_000
	// maxCursors is far above the cards and slices of one node. Past it, those of slices long gone are dropped.
	maxCursors = 1024
)

// cursor is how far a card's samples have been read.
type cursor struct {
	device, process  uint64 // microseconds
	previous, latest nvml.GpmSample
	primed           bool
}

func (p *poll) cursor(window time.Duration) *cursor {
	id, start := p.card.Identifier(), uint64(time.Now().Add(-window).UnixMicro())
	at := p.cursors[id]
	if at == nil {
		if len(p.cursors) == maxCursors {
			p.dropCursors()
		}
		at = &cursor{device: start, process: start}
		p.cursors[id] = at
	}
	if max(at.device, at.process) > horizon() { // the clock was set back
		at.device, at.process = start, start
	}
	return at
}

func (l *library) dropCursors() {
	for _, at := range l.cursors {
		if at.latest != nil && l.has("GpmSampleFree") {
			_, _ = at.previous.Free(), at.latest.Free()
		}
	}
	clear(l.cursors)
}

func horizon() uint64 { return uint64(time.Now().UnixMicro()) + clockSlack }

// mean averages the percentages that are possible.
type mean struct{ sum, count float64 }

func (m *mean) add(percent uint32) {
	if percent <= 100 {
		m.sum, m.count = m.sum+float64(percent), m.count+1
	}
}

func (m mean) value() *float64 {
	if m.count == 0 {
		return nil
	}
	return new(m.sum / m.count)
}

// utilization averages the samples since the last pass. The plain rate covers a second at most, and is the fallback.
func (p *poll) utilization(at *cursor) {
	var busy, copying mean
	rates, hasRates := ask(p, "DeviceGetUtilizationRates", p.device.GetUtilizationRates)
	since, limit := at.device, horizon()
	for _, sample := range p.samples(since) {
		if sample.TimeStamp > since && sample.TimeStamp <= limit {
			busy.add(binary.NativeEndian.Uint32(sample.SampleValue[:]))
			at.device = max(at.device, sample.TimeStamp)
		}
	}
	if hasRates {
		copying.add(rates.Memory)
		if busy.count == 0 {
			busy.add(rates.Gpu)
		}
	}
	p.card.Readings.Set(readings.Utilization, busy.value())
	p.card.Readings.Set(readings.MemoryCopy, copying.value())
}

func (p *poll) samples(since uint64) []nvml.Sample {
	if !p.has("DeviceGetSamples") {
		return nil
	}
	defer func() { _ = recover() }() // go-nvml slices past its buffer if the count grows between its two calls
	kind, samples, code := p.device.GetSamples(nvml.GPU_UTILIZATION_SAMPLES, since)
	if !p.ok(code) || kind != nvml.VALUE_TYPE_UNSIGNED_INT {
		return nil
	}
	return samples
}

// running merges the compute, graphics and MPS lists. It also returns the PIDs of the MPS clients.
func (p *poll) running() (merged []card.Process, clients []int) {
	for list, function := range p.lists.running {
		found, code := p.lists.processes(function, p.device)
		if !p.ok(code) {
			p.card.Unlisted = p.card.Unlisted || list == computeList
			continue
		}
		for _, process := range found {
			if list == mpsList {
				clients = append(clients, process.PID)
			}
			merged = merge(merged, process)
		}
	}
	return merged, clients
}

// merge keeps one record for a PID. Each list reports the process's whole memory, so amounts are not added.
func merge(list []card.Process, p card.Process) []card.Process {
	i, found := slices.BinarySearchFunc(list, p.PID, func(q card.Process, pid int) int { return q.PID - pid })
	if !found {
		return slices.Insert(list, i, p)
	}
	if list[i].Memory == nil || p.Memory != nil && *p.Memory > *list[i].Memory {
		list[i].Memory = p.Memory
	}
	return list
}

func (p *poll) processes(at *cursor) {
	var clients []int
	if p.card.Processes, clients = p.running(); len(p.card.Processes) == 0 {
		at.process = horizon() - clockSlack
		return
	}
	samples, code := p.lists.utilization(p.device, at.process)
	// With no samples, processes are known to be idle only if the card is.
	cardBusy := p.card.Readings.Get(readings.Utilization)
	if idle := cardBusy != nil && *cardBusy == 0; !p.ok(code) && (code != nvml.ERROR_NOT_FOUND || !idle) {
		return
	}
	byPID := at.average(samples)
	for i := range p.card.Processes {
		process := &p.card.Processes[i]
		if busy, sampled := byPID[process.PID]; sampled {
			process.Utilization = busy.value()
		} else if !slices.Contains(clients, process.PID) { // the driver books a client's work to the MPS server
			process.Utilization = new(0.0)
		}
	}
}

func (at *cursor) average(samples []nvml.ProcessUtilizationSample) map[int]mean {
	byPID, since, limit := make(map[int]mean, len(samples)), at.process, horizon()
	for _, sample := range samples {
		if sample.TimeStamp > since && sample.TimeStamp <= limit {
			busy := byPID[int(sample.Pid)]
			busy.add(sample.SmUtil)
			byPID[int(sample.Pid)], at.process = busy, max(at.process, sample.TimeStamp)
		}
	}
	return byPID
}

func (p *poll) hasGPM() bool {
	support, ok := ask(p, "GpmQueryDeviceSupport", p.device.GpmQueryDeviceSupport)
	return ok && support.IsSupportedDevice != 0 && p.has("GpmSampleAlloc") && p.has("GpmSampleGet") && p.has("GpmMetricsGet")
}

// gpmQuery is 19 KB, and reused.
var gpmQuery nvml.GpmMetricsGetType

// activity sets SM and tensor activity from the counters' change since the last pass.
func (at *cursor) activity(c *card.Card, take func(nvml.GpmSample) nvml.Return) {
	if at.latest == nil {
		first, firstCode := nvml.GpmSampleAlloc()
		second, secondCode := nvml.GpmSampleAlloc()
		if firstCode != nvml.SUCCESS || secondCode != nvml.SUCCESS {
			return
		}
		at.previous, at.latest = first, second
	}
	at.previous, at.latest = at.latest, at.previous
	primed := at.primed
	if at.primed = take(at.latest) == nvml.SUCCESS; !primed || !at.primed {
		return
	}
	gpmQuery.NumMetrics, gpmQuery.Sample1, gpmQuery.Sample2 = 2, at.previous, at.latest
	gpmQuery.Metrics[0].MetricId = uint32(nvml.GPM_METRIC_SM_UTIL)
	gpmQuery.Metrics[1].MetricId = uint32(nvml.GPM_METRIC_ANY_TENSOR_UTIL)
	if nvml.GpmMetricsGet(&gpmQuery) == nvml.SUCCESS {
		c.Readings.Set(readings.SMActive, gpmValue(gpmQuery.Metrics[0]))
		c.Readings.Set(readings.TensorActive, gpmValue(gpmQuery.Metrics[1]))
	}
}

func gpmValue(m nvml.GpmMetric) *float64 {
	if nvml.Return(m.NvmlReturn) == nvml.SUCCESS {
		return new(m.Value)
	}
	return nil
}
