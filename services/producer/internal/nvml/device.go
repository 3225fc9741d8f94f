//go:build linux && cgo

package nvml

import (
	"fmt"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// poll reads one card or one MIG slice once. It remembers the codes that NVML returns, since those tell a dead card
// from one that supports few readings.
type poll struct {
	*library
	device   nvml.Device
	card     *card.Card  // the result
	answered bool        // some call has succeeded
	failure  nvml.Return // the gravest code so far that can mean a dead card
}

// read reads the card with this index. It returns nil for a card that is hidden from this process.
// The first read of a card takes its samples from the last window of time.
func (l *library) read(index int, window time.Duration) *card.Card {
	id := card.Identity{Vendor: card.NVIDIA, Index: index}
	device, code := nvml.DeviceGetHandleByIndex(index)
	if code == nvml.ERROR_NO_PERMISSION {
		return nil
	}
	if code != nvml.SUCCESS {
		return lostCard(id, code)
	}

	p := &poll{library: l, device: device, card: &card.Card{Identity: id}}
	p.identify()
	p.locate()
	p.answered = false // a dead card's name can come from a cache
	p.measure(window)
	if p.dead() {
		return lostCard(p.card.Identity, p.failure)
	}

	l.watchXIDs(device, p.card.Identity)
	return p.card
}

func lostCard(id card.Identity, code nvml.Return) *card.Card {
	return &card.Card{Identity: id, Silence: card.Lost, Why: describeCode(code)}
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

// succeeded notes the code that a call returned, and reports whether the call succeeded.
func (p *poll) succeeded(code nvml.Return) bool {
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

// dead reports whether the codes so far mean that the card is dead.
func (p *poll) dead() bool {
	if p.failure == nvml.ERROR_UNKNOWN {
		// A live card also gives this code, for single readings.
		return !p.answered
	}
	return p.failure != nvml.SUCCESS
}

// ask calls the named function if the driver has it.
func ask[T any](p *poll, name string, call func() (T, nvml.Return)) (value T, ok bool) {
	if !p.has(name) {
		return value, false
	}
	value, code := call()
	return value, p.succeeded(code)
}

// askScaled asks for a number, and divides it to give the unit of its reading. It returns nil if the call fails.
func askScaled[T uint32 | uint64](p *poll, name string, call func() (T, nvml.Return), divisor float64) *float64 {
	value, ok := ask(p, name, call)
	if !ok {
		return nil
	}
	return new(float64(value) / divisor)
}

// askInteger asks for a whole number. It returns nil if the call fails, or gives a number over the limit.
func askInteger(p *poll, name string, call func() (uint64, nvml.Return), limit uint64) *int64 {
	value, ok := ask(p, name, call)
	if !ok || value > limit {
		return nil
	}
	return new(int64(value))
}

func (p *poll) identify() {
	p.card.UUID, _ = ask(p, "DeviceGetUUID", p.device.GetUUID)
	p.card.Name, _ = ask(p, "DeviceGetName", p.device.GetName)
}

// locate reads the card's PCI address and the name of its device file.
func (p *poll) locate() {
	if pci, ok := ask(p, "DeviceGetPciInfo_v3", p.device.GetPciInfo); ok {
		p.card.PCI = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
	if minor, ok := ask(p, "DeviceGetMinorNumber", p.device.GetMinorNumber); ok {
		p.card.Files = []string{fmt.Sprintf("nvidia%d", minor)}
	}
}

// measure takes all of a card's readings.
func (p *poll) measure(window time.Duration) {
	p.readMemory()
	p.readSensors()
	p.readClockReasons()
	p.readMemoryErrors()

	at := p.cursor(window)
	p.readUtilization(at)
	p.readProcesses(at)

	if p.migEnabled() {
		p.readSlices(window)
	} else if p.hasGPM() {
		at.readActivity(p.card, p.device.GpmSampleGet)
	}
}

// readMemory prefers the second version of the call, which leaves the driver's reserve out of the memory in use.
func (p *poll) readMemory() {
	memory, ok := ask(p, "DeviceGetMemoryInfo_v2", p.device.GetMemoryInfo_v2)
	if !ok {
		var old nvml.Memory
		old, ok = ask(p, "DeviceGetMemoryInfo", p.device.GetMemoryInfo)
		memory = nvml.Memory_v2{Total: old.Total, Free: old.Free, Used: old.Used}
	}
	if !ok || memory.Total == 0 || !readings.MemoryTotal.Allows(float64(memory.Total)) {
		return
	}

	values := &p.card.Readings
	values.Set(readings.MemoryTotal, new(float64(memory.Total)))
	if memory.Used <= memory.Total {
		values.Set(readings.MemoryUsed, new(float64(memory.Used)))
	}
	if memory.Free <= memory.Total {
		values.Set(readings.MemoryFree, new(float64(memory.Free)))
	}
}

// readSensors takes the readings that need one call each.
func (p *poll) readSensors() {
	const milli = 1000 // NVML gives milliwatts and millijoules
	values := &p.card.Readings
	d := p.device

	values.Set(readings.Power, askScaled(p, "DeviceGetPowerUsage", d.GetPowerUsage, milli))
	values.Set(readings.PowerLimit, askScaled(p, "DeviceGetEnforcedPowerLimit", d.GetEnforcedPowerLimit, milli))
	values.Set(readings.Energy, askScaled(p, "DeviceGetTotalEnergyConsumption", d.GetTotalEnergyConsumption, milli))

	temperature := func() (uint32, nvml.Return) { return d.GetTemperature(nvml.TEMPERATURE_GPU) }
	values.Set(readings.Temperature, askScaled(p, "DeviceGetTemperature", temperature, 1))

	values.Set(readings.SMClock, p.askClock(nvml.CLOCK_SM))
	values.Set(readings.MemoryClock, p.askClock(nvml.CLOCK_MEM))
}

func (p *poll) askClock(clock nvml.ClockType) *float64 {
	return askScaled(p, "DeviceGetClockInfo", func() (uint32, nvml.Return) { return p.device.GetClockInfo(clock) }, 1)
}

// readClockReasons reads why the card is slowed. Older drivers have the function under another name.
func (p *poll) readClockReasons() {
	d := p.device
	reasons := askInteger(p, "DeviceGetCurrentClocksEventReasons", d.GetCurrentClocksEventReasons, math.MaxUint32)
	if reasons == nil {
		reasons = askInteger(p, "DeviceGetCurrentClocksThrottleReasons", d.GetCurrentClocksThrottleReasons, math.MaxUint32)
	}
	p.card.ClockReasons = reasons
}

// readMemoryErrors reads the count of uncorrectable errors, and whether bad memory waits to be taken out of use.
func (p *poll) readMemoryErrors() {
	uncorrected := func() (uint64, nvml.Return) {
		return p.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	}
	p.card.UncorrectedECC = askInteger(p, "DeviceGetTotalEccErrors", uncorrected, math.MaxInt64)

	if p.has("DeviceGetRemappedRows") {
		_, _, pending, failed, code := p.device.GetRemappedRows()
		if p.succeeded(code) {
			p.card.RemapPending = &pending
			p.card.RemapFailed = &failed
			return
		}
	}

	// Cards before Ampere retire pages instead.
	if state, ok := ask(p, "DeviceGetRetiredPagesPendingStatus", p.device.GetRetiredPagesPendingStatus); ok {
		p.card.RemapPending = new(state == nvml.FEATURE_ENABLED)
	}
}
