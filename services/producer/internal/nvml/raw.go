//go:build linux && cgo

package nvml

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static void *find(const char *name) { return dlsym(RTLD_DEFAULT, name); }

static int call_list(void *f, void *device, unsigned *count, void *out) {
	return ((int (*)(void *, unsigned *, void *))f)(device, count, out);
}

static int call_samples(void *f, void *device, void *out, unsigned *count, unsigned long long since) {
	return ((int (*)(void *, void *, unsigned *, unsigned long long))f)(device, out, count, since);
}
*/
import "C"

import (
	"encoding/binary"
	"reflect"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// The driver's three lists of processes.
const (
	computeList = iota
	graphicsList
	mpsList
)

var listNames = [...]string{computeList: "Compute", graphicsList: "Graphics", mpsList: "MPSCompute"}

// The sizes in bytes of a process's record. Every version starts with the PID, and has the memory at memoryOffset.
const (
	recordSizeV1  = 16
	recordSizeV2  = 24 // version 3 too
	maxRecordSize = 32 // what early 535 drivers return under the name of version 3
	memoryOffset  = 8
)

// A buffer starts with room for so many records or samples, and is doubled until it has room for maxRecords.
const (
	initialRecords = 64
	initialSamples = 128
	maxRecords     = 1 << 16
)

// rawCalls makes the two kinds of call that go-nvml's wrappers cannot make safely. Its process lists overflow their
// buffer on early 535 drivers, and its GetProcessUtilization panics when the count grows.
type rawCalls struct {
	lists   [len(listNames)]listFunction
	sampler unsafe.Pointer // nvmlDeviceGetProcessUtilization, or nil
	records []byte
	samples []nvml.ProcessUtilizationSample
}

// listFunction is one version of a function that lists processes.
type listFunction struct {
	address    unsafe.Pointer // nil if the driver lacks it
	recordSize int
}

// newRawCalls finds the newest version that the driver has of each function.
func newRawCalls(has func(string) bool) rawCalls {
	r := rawCalls{
		sampler: findSymbol("nvmlDeviceGetProcessUtilization"),
		records: make([]byte, initialRecords*maxRecordSize),
		samples: make([]nvml.ProcessUtilizationSample, initialSamples),
	}

	// Only early 535 drivers have the first of these functions and lack the second.
	recordSizeV3 := recordSizeV2
	if has("DeviceGetConfComputeMemSizeInfo") && !has("DeviceGetRunningProcessDetailList") {
		recordSizeV3 = maxRecordSize
	}

	for i, list := range listNames {
		name := "nvmlDeviceGet" + list + "RunningProcesses"
		versions := []listFunction{
			{address: findSymbol(name), recordSize: recordSizeV1},
			{address: findSymbol(name + "_v2"), recordSize: recordSizeV2},
			{address: findSymbol(name + "_v3"), recordSize: recordSizeV3},
		}
		for _, version := range versions {
			if version.address != nil {
				r.lists[i] = version
			}
		}
	}
	return r
}

// findSymbol returns the address of a function in the loaded libraries, or nil.
func findSymbol(name string) unsafe.Pointer {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.find(text)
}

// rawHandle returns the C handle that go-nvml keeps as the first field of a device.
func rawHandle(device nvml.Device) unsafe.Pointer {
	return reflect.ValueOf(device).Field(0).UnsafePointer()
}

// processes reads one list.
func (r *rawCalls) processes(f listFunction, device nvml.Device) ([]card.Process, nvml.Return) {
	if f.address == nil {
		return nil, nvml.ERROR_FUNCTION_NOT_FOUND
	}

	room := len(r.records) / maxRecordSize
	count := C.uint(room)
	code := nvml.Return(C.call_list(f.address, rawHandle(device), &count, unsafe.Pointer(&r.records[0])))
	if code == nvml.ERROR_INSUFFICIENT_SIZE && room < maxRecords {
		r.records = make([]byte, 2*len(r.records))
		return r.processes(f, device)
	}
	if code != nvml.SUCCESS {
		return nil, code
	}

	var found []card.Process
	for i := range min(int(count), room) {
		record := r.records[i*f.recordSize:]
		process := card.Process{PID: int(binary.NativeEndian.Uint32(record))}

		// The driver writes an unavailable amount as the greatest uint64, which is out of range.
		memory := binary.NativeEndian.Uint64(record[memoryOffset:])
		if readings.MemoryUsed.Allows(float64(memory)) {
			process.Memory = new(int64(memory))
		}
		found = append(found, process)
	}
	return found, code
}

// processSamples returns the samples of processes' utilisation since a time. They are valid until the next call.
func (r *rawCalls) processSamples(device nvml.Device, sinceUS uint64) ([]nvml.ProcessUtilizationSample, nvml.Return) {
	if r.sampler == nil {
		return nil, nvml.ERROR_FUNCTION_NOT_FOUND
	}

	count := C.uint(len(r.samples))
	buffer := unsafe.Pointer(&r.samples[0])
	code := nvml.Return(C.call_samples(r.sampler, rawHandle(device), buffer, &count, C.ulonglong(sinceUS)))
	if code == nvml.ERROR_INSUFFICIENT_SIZE && len(r.samples) < maxRecords {
		r.samples = make([]nvml.ProcessUtilizationSample, 2*len(r.samples))
		return r.processSamples(device, sinceUS)
	}
	if code != nvml.SUCCESS {
		return nil, code
	}
	return r.samples[:min(int(count), len(r.samples))], code
}
