package smilog

import (
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Row is a GPU's readings at one time, or one process on a GPU. Nil and "" are unknown.
type Row struct {
	// Line is the number of the line, from 1.
	Line int
	Time time.Time
	// Interval is the span that the row stands for, ending at Time. It is 0 where the log shows no cadence.
	Interval time.Duration

	// Index, UUID and BusID each name the GPU. The index of a log that names none is the row's place in its tick.
	Index *int64
	UUID  string
	BusID string
	Model string
	// Instance is set on a MIG slice of that GPU, and is the id of its GPU instance.
	Instance *int64
	// Vendor is "" for NVIDIA.
	Vendor events.Vendor

	UtilizationPercent *float64
	MemoryCopyPercent  *float64
	MemoryUsedBytes    *int64
	MemoryTotalBytes   *int64
	PowerWatts         *float64
	TemperatureCelsius *float64
	SMClockMHz         *int64
	MemoryClockMHz     *int64
	// ClockReasons holds NVML's bits for why clocks are held down.
	ClockReasons *int64
	// Readings are the further readings, such as the fan's speed.
	Readings events.Readings
	// Processes are those that the log lists together with the readings, as nvidia-smi's table does.
	Processes []Row

	// ProcessID is set in a log of processes, where MemoryUsedBytes and UtilizationPercent are the process's.
	ProcessID *int64
	// Program is the executable's name, without path or arguments.
	Program string

	// lacksSeconds marks a timestamp that was written without seconds.
	lacksSeconds bool
	// unnamed marks a row that does not say which GPU it belongs to.
	unnamed bool
	// vacant marks a row of a log of processes that says that its GPU has none. It only keeps the time.
	vacant bool
}

// Identifier names the row's GPU or slice on its node. A log has no UUID for a slice, so that is named after its GPU.
func (r *Row) Identifier() string {
	if r.Instance != nil {
		return r.wholeGPU() + "-mig-" + strconv.FormatInt(*r.Instance, 10)
	}
	return r.wholeGPU()
}

// wholeGPU names the row's GPU on its node: the UUID, else the PCI address, else index-N.
func (r *Row) wholeGPU() string {
	switch {
	case r.UUID != "":
		return r.UUID
	case r.BusID != "":
		return r.BusID
	case r.Index != nil:
		return "index-" + strconv.FormatInt(*r.Index, 10)
	}
	return ""
}
