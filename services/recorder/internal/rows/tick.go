package rows

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// tick indexes a measurement, to describe the holdings in it.
type tick struct {
	*events.Measurement
	devices             map[string]*events.Device
	owners              map[string]owner
	byWorkload, byGrant memorySums
}

type owner struct{ userName, controller, labels string }

// memorySums holds the memory of a group of processes, by GPU and the group's name.
type memorySums map[[2]string]*int64

func (s memorySums) add(p *events.Process, group *string) {
	if group == nil || p.MemoryUsed == nil {
		return
	}
	key := [2]string{p.GPUID, *group}
	// Each term is at most 2^53, so the cap keeps the sum from overflowing.
	s[key] = new(min(value(s[key])+int64(*p.MemoryUsed), 1<<62))
}

func newTick(m *events.Measurement) tick {
	t := tick{m, make(map[string]*events.Device, len(m.Devices)), map[string]owner{}, memorySums{}, memorySums{}}
	for i := range m.Devices {
		t.devices[m.Devices[i].GPUID] = &m.Devices[i]
	}
	for _, w := range m.Workloads {
		t.owners[w.Workload] = owner{value(w.UserName), value(w.Controller), labelList(w.Labels)}
	}
	for i := range m.Processes {
		p := &m.Processes[i]
		t.byWorkload.add(p, p.Workload)
		t.byGrant.add(p, p.GrantID)
	}
	return t
}

func labelList(labels map[string]string) string {
	list := make([]string, 0, len(labels))
	for key, text := range labels {
		list = append(list, key+"="+text)
	}
	slices.Sort(list)
	return pgcopy.ArrayLiteral(list)
}

// unlisted stands for a device of which the measurement has no record.
var unlisted events.Device

func (t tick) deviceOf(p *events.Process) *events.Device {
	return cmp.Or(t.devices[p.GPUID], &unlisted)
}

func (t tick) holding(gpuID, workload string, d *events.Device) holding {
	o := t.owners[workload]
	return holding{
		Node: t.Node, GPUID: gpuID, ParentGPUID: value(d.ParentGPUID),
		Vendor: string(d.Vendor), DeviceIndex: d.DeviceIndex, IntervalMS: d.IntervalMS,
		Workload: workload, UserName: o.userName, Controller: o.controller, Labels: o.labels,
		Simulated: t.Simulated, Imported: t.Imported, FirstSeenUS: t.TimeUnixUS, LastSeenUS: t.TimeUnixUS,
	}
}

func (t tick) processHolding(p *events.Process, intervalMS *int64) holding {
	h := t.holding(p.GPUID, value(p.Workload), t.deviceOf(p))
	h.Vendor, h.DeviceIndex = cmp.Or(string(p.Vendor), h.Vendor), cmp.Or(p.DeviceIndex, h.DeviceIndex)
	h.UserName = cmp.Or(value(p.UserName), h.UserName)
	h.Program, h.GrantID, h.IntervalMS = value(p.Program), value(p.GrantID), intervalMS
	h.PeakMemoryBytes = t.byWorkload[[2]string{p.GPUID, value(p.Workload)}]
	h.GrantPeakBytes = t.byGrant[[2]string{p.GPUID, value(p.GrantID)}]
	return h
}

func (t tick) allocationHolding(d *events.Device, a events.Allocation) holding {
	h := t.holding(d.GPUID, a.Workload, d)
	h.Source = cmp.Or(a.Source, "unknown")
	return h
}
