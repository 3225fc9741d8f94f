//go:build linux && cgo

package nvml

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// poll is one reading of a card or a slice. It keeps count of the codes, which tell a dead card from a frugal one.
type poll struct {
	*library
	device   nvml.Device
	card     *card.Card
	answered bool
	failure  nvml.Return
}

// read returns nil for a card that is hidden from this process.
func (l *library) read(index int, window time.Duration) *card.Card {
	id := card.Identity{Vendor: card.NVIDIA, Index: index}
	device, code := nvml.DeviceGetHandleByIndex(index)
	if code == nvml.ERROR_NO_PERMISSION {
		return nil
	} else if code != nvml.SUCCESS {
		return lost(id, describeCode(code))
	}
	p := &poll{library: l, device: device, card: &card.Card{Identity: id}}
	p.identify()
	p.locate()
	p.answered = false // a dead card's name can come from a cache
	p.measure(window)
	if p.dead() {
		return lost(p.card.Identity, describeCode(p.failure))
	}
	l.watch(device, p.card.Identity)
	return p.card
}

func describeCode(code nvml.Return) string {
	switch code {
	case nvml.ERROR_GPU_IS_LOST:
		return "the card has fallen off the bus (NVML code 15)"
	case nvml.ERROR_RESET_REQUIRED:
		return "the card needs a reset (NVML code 16)"
	}
	return fmt.Sprintf("the card does not answer (NVML code %d)", code)
}

func (p *poll) ok(code nvml.Return) bool {
	switch code {
	case nvml.SUCCESS:
		p.answered = true
	case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
		p.failure = code
	case nvml.ERROR_UNKNOWN:
		if p.failure == nvml.SUCCESS {
			p.failure = code
		}
	}
	return code == nvml.SUCCESS
}

// dead takes UNKNOWN for a dead card only if nothing else answered: a live one gives it for single readings.
func (p *poll) dead() bool {
	return p.failure != nvml.SUCCESS && (p.failure != nvml.ERROR_UNKNOWN || !p.answered)
}

// ask calls a function if the driver has it.
func ask[T any](p *poll, name string, call func() (T, nvml.Return)) (value T, ok bool) {
	if !p.has(name) {
		return value, false
	}
	value, code := call()
	return value, p.ok(code)
}

// scaled asks for a number, and divides it to give the unit of its reading.
func scaled[T uint32 | uint64](p *poll, name string, call func() (T, nvml.Return), divisor float64) *float64 {
	if value, ok := ask(p, name, call); ok {
		return new(float64(value) / divisor)
	}
	return nil
}

func whole[T uint32 | uint64](p *poll, name string, call func() (T, nvml.Return), limit uint64) *int64 {
	if value, ok := ask(p, name, call); ok && uint64(value) <= limit {
		return new(int64(value))
	}
	return nil
}

func (p *poll) identify() {
	p.card.UUID, _ = ask(p, "DeviceGetUUID", p.device.GetUUID)
	p.card.Name, _ = ask(p, "DeviceGetName", p.device.GetName)
}

func (p *poll) locate() {
	if pci, ok := ask(p, "DeviceGetPciInfo_v3", p.device.GetPciInfo); ok {
		p.card.PCI = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
	if minor, ok := ask(p, "DeviceGetMinorNumber", p.device.GetMinorNumber); ok {
		p.card.Files = []string{fmt.Sprintf("nvidia%d", minor)}
	}
}

func (p *poll) measure(window time.Duration) {
	p.memory()
	p.sensors()
	p.faults()
	at := p.cursor(window)
	p.utilization(at)
	p.processes(at)
	if p.migEnabled() {
		p.slices(window)
	} else if p.hasGPM() {
		at.activity(p.card, p.device.GpmSampleGet)
	}
}

func (p *poll) memory() {
	m, ok := ask(p, "DeviceGetMemoryInfo_v2", p.device.GetMemoryInfo_v2)
	if !ok {
		var old nvml.Memory
		old, ok = ask(p, "DeviceGetMemoryInfo", p.device.GetMemoryInfo)
		m = nvml.Memory_v2{Total: old.Total, Free: old.Free, Used: old.Used}
	}
	if !ok || m.Total == 0 || !readings.MemoryTotal.Allows(float64(m.Total)) {
		return
	}
	p.card.Readings.Set(readings.MemoryTotal, new(float64(m.Total)))
	if m.Used <= m.Total {
		p.card.Readings.Set(readings.MemoryUsed, new(float64(m.Used)))
	}
	if m.Free <= m.Total {
		p.card.Readings.Set(readings.MemoryFree, new(float64(m.Free)))
	}
}

func (p *poll) sensors() {
	values, d := &p.card.Readings, p.device
	values.Set(readings.Power, scaled(p, "DeviceGetPowerUsage", d.GetPowerUsage, 1000))
	values.Set(readings.PowerLimit, scaled(p, "DeviceGetEnforcedPowerLimit", d.GetEnforcedPowerLimit, 1000))
	values.Set(readings.Energy, scaled(p, "DeviceGetTotalEnergyConsumption", d.GetTotalEnergyConsumption, 1000))
	values.Set(readings.Temperature, scaled(p, "DeviceGetTemperature", func() (uint32, nvml.Return) { return d.GetTemperature(nvml.TEMPERATURE_GPU) }, 1))
	values.Set(readings.SMClock, scaled(p, "DeviceGetClockInfo", func() (uint32, nvml.Return) { return d.GetClockInfo(nvml.CLOCK_SM) }, 1))
	values.Set(readings.MemoryClock, scaled(p, "DeviceGetClockInfo", func() (uint32, nvml.Return) { return d.GetClockInfo(nvml.CLOCK_MEM) }, 1))
}

func (p *poll) faults() {
	c, d := p.card, p.device
	if c.ClockReasons = whole(p, "DeviceGetCurrentClocksEventReasons", d.GetCurrentClocksEventReasons, math.MaxUint32); c.ClockReasons == nil {
		c.ClockReasons = whole(p, "DeviceGetCurrentClocksThrottleReasons", d.GetCurrentClocksThrottleReasons, math.MaxUint32)
	}
	c.UncorrectedECC = whole(p, "DeviceGetTotalEccErrors", func() (uint64, nvml.Return) {
		return d.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	}, math.MaxInt64)
	if p.has("DeviceGetRemappedRows") {
		if _, _, pending, failed, code := d.GetRemappedRows(); p.ok(code) {
			c.RemapPending, c.RemapFailed = &pending, &failed
			return
		}
	}
	// Cards before Ampere retire pages instead.
	if state, ok := ask(p, "DeviceGetRetiredPagesPendingStatus", d.GetRetiredPagesPendingStatus); ok {
		c.RemapPending = new(state == nvml.FEATURE_ENABLED)
	}
}

func (p *poll) migEnabled() bool {
	if !p.has("DeviceGetMigMode") || !p.has("DeviceGetMigDeviceHandleByIndex") {
		return false
	}
	mode, _, code := p.device.GetMigMode()
	return p.ok(code) && mode == nvml.DEVICE_MIG_ENABLE
}

// slices reads the MIG slices, and leaves on the parent only the processes that no slice lists.
func (p *poll) slices(window time.Duration) {
	count, _ := ask(p, "DeviceGetMaxMigDeviceCount", p.device.GetMaxMigDeviceCount)
	for i := range count {
		if handle, code := p.device.GetMigDeviceHandleByIndex(i); p.ok(code) {
			p.card.Slices = append(p.card.Slices, p.slice(handle, i, window))
		}
	}
	for _, slice := range p.card.Slices {
		p.card.Unlisted = false // nothing runs on the parent itself
		p.card.Processes = slices.DeleteFunc(p.card.Processes, func(on card.Process) bool {
			return slices.ContainsFunc(slice.Processes, func(in card.Process) bool { return in.PID == on.PID })
		})
	}
}

func (p *poll) slice(handle nvml.Device, index int, window time.Duration) card.Card {
	at := &card.Instance{Index: index}
	s := &poll{library: p.library, device: handle,
		card: &card.Card{Identity: card.Identity{Vendor: card.NVIDIA, Index: p.card.Index, PCI: p.card.PCI, Instance: at}}}
	s.identify()
	at.GPU, _ = ask(s, "DeviceGetGpuInstanceId", handle.GetGpuInstanceId)
	at.Compute, _ = ask(s, "DeviceGetComputeInstanceId", handle.GetComputeInstanceId)
	s.card.Processes, _ = s.running()
	// Compute instances share their GPU instance's memory and counters: the first reports them, so that sums hold.
	if slices.ContainsFunc(p.card.Slices, func(other card.Card) bool { return other.Instance.GPU == at.GPU }) {
		return *s.card
	}
	s.memory()
	if p.has("GpmMigSampleGet") && p.hasGPM() {
		s.cursor(window).activity(s.card, func(into nvml.GpmSample) nvml.Return { return p.device.GpmMigSampleGet(at.GPU, into) })
	}
	return *s.card
}
