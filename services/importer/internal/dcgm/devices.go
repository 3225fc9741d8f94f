package dcgm

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// addCard adds a card and its slices to a measurement, with their owners.
func addCard(m *events.Measurement, at interval) {
	id := at.identity
	whole := events.Device{
		Vendor:           events.VendorNVIDIA,
		DeviceIdentifier: id.identifier,
		DeviceIndex:      id.index,
		GPUID:            m.Node + "/" + id.identifier,
		Name:             optional.UnlessZero(id.model),
		PCIAddress:       optional.UnlessZero(id.pciAddress),
		DriverVersion:    optional.UnlessZero(id.driver),
	}
	if at.ms > 0 {
		whole.IntervalMS = &at.ms
	}

	slices.SortFunc(at.slices, func(a, b *place) int { return cmp.Compare(a.instance.id, b.instance.id) })
	addDevice(m, whole, &at.whole, at.cardValues())

	for _, p := range at.slices {
		// The exporter does not give a slice's own UUID.
		slice := whole
		slice.DeviceIdentifier += "-mig-" + p.instance.id
		slice.GPUID += "-mig-" + p.instance.id
		slice.ParentGPUID = &whole.GPUID
		slice.Name = new(strings.TrimSpace(id.model + " MIG " + p.instance.profile))
		addDevice(m, slice, p, p.sliceValues())
	}
}

// derived holds the readings that may follow from others. Nil is unknown.
type derived struct {
	utilization *float64
	used        *float64
	total       *float64
}

// sliceValues takes the engine's activity for the utilisation, since DCGM measures no other for a slice.
func (p *place) sliceValues() derived {
	return derived{utilization: p.get(readings.EngineActive), used: p.get(readings.MemoryUsed), total: p.capacity()}
}

// cardValues takes from the slices what the exporter gives only for them. Their memory does not add up to the card's,
// since some of it may be in no slice.
func (t *tick) cardValues() derived {
	card := &t.whole
	values := derived{
		utilization: cmp.Or(card.get(readings.Utilization), card.get(readings.EngineActive)),
		used:        card.get(readings.MemoryUsed),
		total:       card.capacity(),
	}
	if len(t.slices) == 0 {
		return values
	}

	values.utilization = cmp.Or(t.sumOfSlices(readings.EngineActive, t.computeShare), card.get(readings.EngineActive))
	if values.utilization != nil {
		values.utilization = new(min(100, roundPercent(*values.utilization)))
	}
	values.used = cmp.Or(values.used, t.sumOfSlices(readings.MemoryUsed, func(*place) float64 { return 1 }))
	return values
}

// capacity falls back on the sum of the memory's parts, which is all that older exporters give.
func (p *place) capacity() *float64 {
	used := p.get(readings.MemoryUsed)
	free := p.get(readings.MemoryFree)
	if total := p.get(readings.MemoryTotal); total != nil || used == nil || free == nil {
		return total
	}

	total := *used + *free
	if reserved := p.get(readings.MemoryReserved); reserved != nil {
		total += *reserved
	}
	return &total
}

// sumOfSlices returns a weighted sum of a reading, or nil if any slice lacks it.
func (t *tick) sumOfSlices(reading *readings.Reading, weight func(*place) float64) *float64 {
	var sum float64
	for _, slice := range t.slices {
		value := slice.get(reading)
		if value == nil {
			return nil
		}
		sum += *value * weight(slice)
	}
	return &sum
}

var (
	computeUnits = regexp.MustCompile(`([1-9])g\.`)
	// fourUnits matches the models that have four units of compute. The others have seven.
	fourUnits = regexp.MustCompile(`\b(A30|RTX.PRO)\b`)
)

// computeShare returns the part of the card's multiprocessors that a slice has.
func (t *tick) computeShare(slice *place) float64 {
	units := 1.0
	if match := computeUnits.FindStringSubmatch(slice.instance.profile); match != nil {
		units = float64(match[1][0] - '0')
	}

	if fourUnits.MatchString(t.identity.model) {
		return units / 4
	}
	return units / 7
}

var readingFields = readings.FieldsOf[events.Device]()

// addDevice completes a device with a place's readings and owners, and adds it to the measurement.
//
// Its allocations stay unknown if it has no owner, since the exporter gives the same series when it knows of none.
func addDevice(m *events.Measurement, d events.Device, p *place, values derived) {
	for _, field := range readingFields {
		var value *float64
		switch field.Reading {
		case readings.Utilization:
			value = values.utilization
		case readings.MemoryUsed:
			value = values.used
		case readings.MemoryTotal:
			value = values.total
		default:
			value = p.get(field.Reading)
		}

		if value != nil {
			field.Set(&d, *value)
		}
	}

	for _, v := range p.values {
		if v.reading.Form != readings.InMap {
			continue
		}
		if d.Readings == nil {
			d.Readings = events.Readings{}
		}
		d.Readings[v.reading.Key] = new(v.number)
	}

	slices.SortFunc(p.owners, func(a, b *owner) int { return cmp.Compare(a.workload, b.workload) })
	for _, o := range p.owners {
		d.Allocations = append(d.Allocations, events.Allocation{Workload: o.workload, Source: o.scheduler})

		if !slices.ContainsFunc(m.Workloads, func(w events.Workload) bool { return w.Workload == o.workload }) {
			m.Workloads = append(m.Workloads, events.Workload{Workload: o.workload, UserName: optional.UnlessZero(o.user)})
		}
	}

	m.Devices = append(m.Devices, d)
}
