package rows

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// indexedMeasurement is a measurement with the lookups that are needed to describe the holdings in it.
type indexedMeasurement struct {
	*events.Measurement
	devices          map[string]*events.Device // by gpu_id
	owners           map[string]owner          // by workload
	memoryByWorkload memorySums
	memoryByGrant    memorySums
}

// owner is what a measurement says of a workload.
type owner struct {
	userName   string
	controller string
	labels     string // the literal of an array
}

// processGroup names the processes of one workload, or of one grant, on one GPU.
type processGroup struct {
	gpuID string
	name  string
}

// memorySums holds the memory of each group of processes.
type memorySums map[processGroup]*int64

// maxMemorySum keeps a sum from overflowing, since each term is at most 2^50.
const maxMemorySum = 1 << 62

// add counts a process's memory in the named group, if both are known.
func (s memorySums) add(p *events.Process, name *string) {
	if name == nil || p.MemoryUsed == nil {
		return
	}
	group := processGroup{gpuID: p.GPUID, name: *name}
	s[group] = new(min(optional.OrZero(s[group])+int64(*p.MemoryUsed), maxMemorySum))
}

// of returns the memory of the named group on a process's GPU, or nil if it is unknown or more than any GPU has.
func (s memorySums) of(p *events.Process, name *string) *int64 {
	sum := s[processGroup{gpuID: p.GPUID, name: optional.OrZero(name)}]
	if sum == nil || !readings.MemoryUsed.Allows(float64(*sum)) {
		return nil
	}
	return sum
}

func indexMeasurement(m *events.Measurement) indexedMeasurement {
	indexed := indexedMeasurement{
		Measurement:      m,
		devices:          make(map[string]*events.Device, len(m.Devices)),
		owners:           map[string]owner{},
		memoryByWorkload: memorySums{},
		memoryByGrant:    memorySums{},
	}

	for i := range m.Devices {
		indexed.devices[m.Devices[i].GPUID] = &m.Devices[i]
	}

	for _, w := range m.Workloads {
		indexed.owners[w.Workload] = owner{
			userName:   optional.OrZero(w.UserName),
			controller: optional.OrZero(w.Controller),
			labels:     labelList(w.Labels),
		}
	}

	for i := range m.Processes {
		p := &m.Processes[i]
		indexed.memoryByWorkload.add(p, p.Workload)
		indexed.memoryByGrant.add(p, p.GrantID)
	}
	return indexed
}

// labelList writes labels as the literal of a sorted array of key=value.
func labelList(labels map[string]string) string {
	list := make([]string, 0, len(labels))
	for key, text := range labels {
		list = append(list, key+"="+text)
	}
	slices.Sort(list)
	return pgcopy.ArrayLiteral(list)
}

// unlistedDevice stands for a device of which the measurement has no record.
var unlistedDevice events.Device

func (m indexedMeasurement) deviceOf(p *events.Process) *events.Device {
	return cmp.Or(m.devices[p.GPUID], &unlistedDevice)
}

// holding returns what the holding of a process and that of an allocation have in common.
func (m indexedMeasurement) holding(gpuID, workload string, d *events.Device) holding {
	o := m.owners[workload]
	return holding{
		Node:        m.Node,
		GPUID:       gpuID,
		ParentGPUID: optional.OrZero(d.ParentGPUID),
		Vendor:      string(d.Vendor),
		Workload:    workload,
		UserName:    o.userName,
		DeviceIndex: d.DeviceIndex,
		Simulated:   m.Simulated,
		Imported:    m.Imported,

		holdingState: holdingState{
			Controller:  o.controller,
			Labels:      o.labels,
			FirstSeenUS: m.TimeUnixUS,
			LastSeenUS:  m.TimeUnixUS,
			IntervalMS:  d.IntervalMS,
		},
	}
}

// processHolding prefers what the process's own record says to what its device's and its workload's say.
func (m indexedMeasurement) processHolding(p *events.Process, intervalMS *int64) holding {
	h := m.holding(p.GPUID, optional.OrZero(p.Workload), m.deviceOf(p))
	h.Vendor = cmp.Or(string(p.Vendor), h.Vendor)
	h.DeviceIndex = cmp.Or(p.DeviceIndex, h.DeviceIndex)
	h.UserName = cmp.Or(optional.OrZero(p.UserName), h.UserName)

	h.Program = optional.OrZero(p.Program)
	h.GrantID = optional.OrZero(p.GrantID)
	h.IntervalMS = intervalMS
	h.PeakMemoryBytes = m.memoryByWorkload.of(p, p.Workload)
	h.GrantPeakBytes = m.memoryByGrant.of(p, p.GrantID)
	return h
}

func (m indexedMeasurement) allocationHolding(d *events.Device, a events.Allocation) holding {
	h := m.holding(d.GPUID, a.Workload, d)
	h.Source = cmp.Or(a.Source, "unknown")
	return h
}
