package sim

import (
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// driverUptime is how long the driver stays loaded. Its counters then start again.
	driverUptime = 30 * day

	// What a host has for each of its GPUs.
	coresPerGPU     = 16
	hostBytesPerGPU = 128 << 30
)

// The channels of noise that only the further readings use.
const (
	channelPCIe = 200 + iota
	channelNVLink
	channelDRAM
)

// values is a map of readings that is being filled.
type values events.Readings

func (v values) set(r *readings.Reading, value float64) { v[r.Key] = &value }

func (v values) add(r *readings.Reading, value float64) { v.set(r, v.get(r)+value) }

// get returns 0 for a reading that is missing.
func (v values) get(r *readings.Reading) float64 {
	if value := v[r.Key]; value != nil {
		return *value
	}
	return 0
}

// furtherReadings derives a working GPU's further readings from how busy it is, in percent, and from its temperature.
func (g gpuAt) furtherReadings(busy, celsius float64) events.Readings {
	v := values{}
	v.set(readings.EngineActive, math.Round(busy*0.97))
	v.set(readings.SMOccupancy, math.Round(busy*0.34))
	v.set(readings.DRAMActive, math.Round(busy*(0.5+0.1*g.noise(channelDRAM, 5*time.Minute))))

	v.set(readings.MemoryReserved, 480*mebibyte)
	v.set(readings.MemoryTemperature, math.Round(celsius+3+0.05*busy))
	v.set(readings.ComputeMode, readings.ComputeDefault)
	v.set(readings.RecoveryAction, 0)
	v.set(readings.PerformanceState, 0)
	if busy == 0 && g.model.nvlinks == 0 {
		v.set(readings.PerformanceState, 8)
	}

	received := busy * 20e6 * (1 + 0.4*g.noise(channelPCIe, 2*time.Minute))
	v.set(readings.PCIeWidth, 16)
	v.set(readings.PCIeReceive, math.Round(received))
	v.set(readings.PCIeTransmit, math.Round(received/5))

	if g.model.nvlinks > 0 {
		g.setNVLink(v, busy)
	} else {
		g.setFanAndVideo(v, busy, celsius)
	}
	g.setCounters(v)
	return events.Readings(v)
}

// setNVLink gives traffic to the GPUs of the job that spans two.
func (g gpuAt) setNVLink(v values, busy float64) {
	var traffic float64
	if g.part() == partTrainingA || g.part() == partTrainingB {
		traffic = math.Round(busy * 600e6 * (1 + 0.15*g.noise(channelNVLink, 4*time.Minute)))
	}

	v.set(readings.NVLinksUp, float64(g.model.nvlinks))
	v.set(readings.NVLinksDown, 0)
	v.set(readings.NVLinkTransmit, traffic)
	v.set(readings.NVLinkReceive, math.Round(traffic*0.9))
	v.set(readings.NVLinkFlitErrors, 0)
	v.set(readings.NVLinkDataErrors, 0)
	v.set(readings.NVLinkReplays, 0)
	v.set(readings.NVLinkRecoveries, 0)
}

// setFanAndVideo gives the video engines work on the GPU of the transcoder.
func (g gpuAt) setFanAndVideo(v values, busy, celsius float64) {
	var video float64
	if g.part() == partHot {
		video = busy
	}

	v.set(readings.FanSpeed, math.Round(max(30, 1.5*celsius-35)))
	v.set(readings.Encoder, math.Round(video*0.9))
	v.set(readings.Decoder, math.Round(video*0.4))
}

// setCounters lets errors grow on the GPU that fails, and the time throttled on the one that runs hot.
func (g gpuAt) setCounters(v values) {
	_, uptime := g.cycle(driverUptime)

	var corrected, replays, throttled float64
	switch g.part() {
	case partFailing:
		corrected = float64(uptime / (50 * time.Minute))
		replays = float64(uptime / (7 * time.Hour))
	case partHot:
		today := min(max(g.timeOfDay()-throttleAt, 0), throttleFor)
		throttled = math.Floor(float64(uptime/day)*throttleFor.Seconds() + today.Seconds())
	}

	v.set(readings.CorrectableECC, corrected)
	v.set(readings.UncorrectableECC, 0)
	v.set(readings.CorrectableRemaps, 0)
	v.set(readings.UncorrectableRemaps, 0)
	v.set(readings.RemapPending, 0)
	v.set(readings.RemapFailed, 0)
	v.set(readings.PCIeReplays, replays)
	v.set(readings.SoftwareThermalTime, throttled)
	v.set(readings.HardwareThermalTime, 0)
	v.set(readings.PowerCapTime, 0)
	v.set(readings.PowerBrakeTime, 0)
}

// addShareOfHost counts a tenant's process, which gets the served percent of its GPU, for the tenant's workload.
func addShareOfHost(m *events.Measurement, t tenant, served float64) {
	w := &m.Workloads[slices.IndexFunc(m.Workloads, func(w events.Workload) bool { return w.Workload == t.workload })]
	if w.Readings == nil {
		w.Readings = events.Readings{}
	}

	v := values(w.Readings)
	v.set(readings.WorkloadCPU, math.Round(100*v.get(readings.WorkloadCPU)+2+6*served)/100)
	v.add(readings.WorkloadMemory, float64(2<<30+t.bytes/2))
}

// hostReadings sums what a measurement's workloads use of their host, with a little for the system.
func hostReadings(m *events.Measurement) events.Readings {
	cores := float64(coresPerGPU * len(m.Devices))
	bytes := float64(hostBytesPerGPU * int64(len(m.Devices)))

	busyCores := 0.02 * cores
	usedBytes := bytes / 32
	for _, w := range m.Workloads {
		busyCores += values(w.Readings).get(readings.WorkloadCPU)
		usedBytes += values(w.Readings).get(readings.WorkloadMemory)
	}

	v := values{}
	v.set(readings.HostCPUs, cores)
	v.set(readings.HostCPU, math.Round(1000*min(busyCores/cores, 1))/10)
	v.set(readings.HostMemoryTotal, bytes)
	v.set(readings.HostMemoryUsed, min(usedBytes, bytes))
	return events.Readings(v)
}

// DropFurtherReadings leaves a measurement with only the readings that have fields, as the first release sends it.
func DropFurtherReadings(e events.Event) {
	m, ok := e.(*events.Measurement)
	if !ok {
		return
	}

	m.Readings = nil
	for i := range m.Devices {
		m.Devices[i].Readings = nil
	}
	for i := range m.Workloads {
		m.Workloads[i].Readings = nil
	}
}
