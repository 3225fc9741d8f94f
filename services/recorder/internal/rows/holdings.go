package rows

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Holding is a row of gpuyard_store.holdings. Its JSON keys are the columns, and one left out is null.
type Holding struct {
	Key             int64       `json:"key"`
	Node            cleanText   `json:"node"`
	GPUID           cleanText   `json:"gpu_id"`
	ParentGPUID     cleanText   `json:"parent_gpu_id,omitempty"`
	Vendor          cleanText   `json:"vendor,omitempty"`
	DeviceIndex     *int64      `json:"device_index,omitempty"`
	Workload        cleanText   `json:"workload,omitempty"`
	UserName        cleanText   `json:"user_name,omitempty"`
	Program         cleanText   `json:"program,omitempty"`
	GrantID         cleanText   `json:"grant_id,omitempty"`
	Source          cleanText   `json:"source,omitempty"`
	Simulated       bool        `json:"simulated"`
	Imported        bool        `json:"imported"`
	Controller      cleanText   `json:"controller,omitempty"`
	Labels          []cleanText `json:"labels,omitempty"`
	FirstSeen       time.Time   `json:"first_seen"`
	LastSeen        time.Time   `json:"last_seen"`
	IntervalMS      *int64      `json:"interval_ms,omitempty"`
	PeakMemoryBytes *int64      `json:"peak_memory_bytes,omitempty"`
	GrantPeakBytes  *int64      `json:"grant_peak_bytes,omitempty"`
}

type holdingSet struct{ byKey map[int64]*Holding }

// Holdings returns the holdings that the batch's rows refer to, in the order of their keys.
func (b *Batch) Holdings() []*Holding {
	return slices.SortedFunc(maps.Values(b.holdings.byKey), func(x, y *Holding) int { return cmp.Compare(x.Key, y.Key) })
}

// hold merges one tick's holding into the batch's, and returns its key.
func (b *Batch) hold(h Holding) int64 {
	h.Key = b.key.sum(h.DeviceIndex, h.Simulated, h.Imported, string(h.Node), string(h.GPUID), string(h.ParentGPUID),
		string(h.Vendor), string(h.Workload), string(h.UserName), string(h.Program), string(h.GrantID), string(h.Source))
	held := b.holdings.byKey[h.Key]
	if held == nil {
		if b.holdings.byKey == nil {
			b.holdings.byKey = map[int64]*Holding{}
		}
		b.holdings.byKey[h.Key] = new(h)
		return h.Key
	}
	if h.LastSeen.Before(held.LastSeen) {
		h, *held = *held, h // h is now the later, whose description wins
	}
	if held.FirstSeen.Before(h.FirstSeen) {
		h.FirstSeen = held.FirstSeen
	}
	h.Controller = cmp.Or(h.Controller, held.Controller)
	if h.Labels == nil {
		h.Labels = held.Labels
	}
	h.PeakMemoryBytes = greater(h.PeakMemoryBytes, held.PeakMemoryBytes)
	h.GrantPeakBytes = greater(h.GrantPeakBytes, held.GrantPeakBytes)
	*held = h
	return h.Key
}

func greater(x, y *int64) *int64 {
	if x == nil || y != nil && *y > *x {
		return y
	}
	return x
}

// tick indexes a measurement, to describe the holdings in it.
type tick struct {
	*events.Measurement
	devices             map[string]*events.Device
	owners              map[string]owner
	byWorkload, byGrant memorySums
}

type owner struct {
	userName, controller string
	labels               []cleanText
}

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

func labelList(labels map[string]string) (list []cleanText) {
	for key, text := range labels {
		list = append(list, cleanText(key+"="+text))
	}
	slices.Sort(list)
	return list
}

// unlisted stands for a device of which the measurement has no record.
var unlisted events.Device

func (t tick) deviceOf(p *events.Process) *events.Device {
	return cmp.Or(t.devices[p.GPUID], &unlisted)
}

func (t tick) holding(gpuID, workload string, d *events.Device) Holding {
	o, at := t.owners[workload], t.Time()
	return Holding{
		Node: cleanText(t.Node), GPUID: cleanText(gpuID), ParentGPUID: cleanText(value(d.ParentGPUID)),
		Vendor: cleanText(d.Vendor), DeviceIndex: d.DeviceIndex, IntervalMS: d.IntervalMS,
		Workload: cleanText(workload), UserName: cleanText(o.userName), Controller: cleanText(o.controller), Labels: o.labels,
		Simulated: t.Simulated, Imported: t.Imported, FirstSeen: at, LastSeen: at,
	}
}

func (t tick) processHolding(p *events.Process, intervalMS *int64) Holding {
	h := t.holding(p.GPUID, value(p.Workload), t.deviceOf(p))
	h.Vendor, h.DeviceIndex = cmp.Or(cleanText(p.Vendor), h.Vendor), cmp.Or(p.DeviceIndex, h.DeviceIndex)
	h.UserName = cmp.Or(cleanText(value(p.UserName)), h.UserName)
	h.Program, h.GrantID, h.IntervalMS = cleanText(value(p.Program)), cleanText(value(p.GrantID)), intervalMS
	h.PeakMemoryBytes = t.byWorkload[[2]string{p.GPUID, value(p.Workload)}]
	h.GrantPeakBytes = t.byGrant[[2]string{p.GPUID, value(p.GrantID)}]
	return h
}

func (t tick) allocationHolding(d *events.Device, a events.Allocation) Holding {
	h := t.holding(d.GPUID, a.Workload, d)
	h.Source = cleanText(cmp.Or(a.Source, "unknown"))
	return h
}
