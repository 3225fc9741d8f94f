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

const (
	computeList, mpsList = 0, 2
	widestRecord         = 32
	maxRecords           = 1 << 16
)

// rawCalls makes the two kinds of call that go-nvml's wrappers cannot make safely: its process lists overflow
// their buffer on early 535 drivers, and its GetProcessUtilization panics when the count grows.
type rawCalls struct {
	running [3]listFunction // compute, graphics, MPS
	sampler unsafe.Pointer
	records []byte
	samples []nvml.ProcessUtilizationSample
}

type listFunction struct {
	address unsafe.Pointer
	stride  int
}

func newRawCalls(has func(string) bool) rawCalls {
	r := rawCalls{sampler: find("nvmlDeviceGetProcessUtilization"),
		records: make([]byte, 64*widestRecord), samples: make([]nvml.ProcessUtilizationSample, 128)}
	v3 := 24
	if has("DeviceGetConfComputeMemSizeInfo") && !has("DeviceGetRunningProcessDetailList") {
		v3 = widestRecord
	}
	for i, list := range []string{"Compute", "Graphics", "MPSCompute"} {
		name := "nvmlDeviceGet" + list + "RunningProcesses"
		for _, version := range []listFunction{{find(name), 16}, {find(name + "_v2"), 24}, {find(name + "_v3"), v3}} {
			if version.address != nil {
				r.running[i] = version
			}
		}
	}
	return r
}

func find(name string) unsafe.Pointer {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.find(text)
}

func handle(device nvml.Device) unsafe.Pointer {
	return reflect.ValueOf(device).Field(0).UnsafePointer()
}

// processes reads one list. Every version of its record starts with the PID, and has the memory at byte 8.
func (r *rawCalls) processes(f listFunction, device nvml.Device) ([]card.Process, nvml.Return) {
	if f.address == nil {
		return nil, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	room := len(r.records) / widestRecord
	count := C.uint(room)
	code := nvml.Return(C.call_list(f.address, handle(device), &count, unsafe.Pointer(&r.records[0])))
	if code == nvml.ERROR_INSUFFICIENT_SIZE && room < maxRecords {
		r.records = make([]byte, 2*len(r.records))
		return r.processes(f, device)
	} else if code != nvml.SUCCESS {
		return nil, code
	}
	var found []card.Process
	for i := range min(int(count), room) {
		record := r.records[i*f.stride:]
		process := card.Process{PID: int(binary.NativeEndian.Uint32(record))}
		if memory := binary.NativeEndian.Uint64(record[8:]); readings.MemoryUsed.Allows(float64(memory)) {
			process.Memory = new(int64(memory))
		}
		found = append(found, process)
	}
	return found, code
}

// utilization returns the samples since a time. They are valid until the next call.
func (r *rawCalls) utilization(device nvml.Device, since uint64) ([]nvml.ProcessUtilizationSample, nvml.Return) {
	if r.sampler == nil {
		return nil, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	count := C.uint(len(r.samples))
	code := nvml.Return(C.call_samples(r.sampler, handle(device), unsafe.Pointer(&r.samples[0]), &count, C.ulonglong(since)))
	if code == nvml.ERROR_INSUFFICIENT_SIZE && len(r.samples) < maxRecords {
		r.samples = make([]nvml.ProcessUtilizationSample, 2*len(r.samples))
		return r.utilization(device, since)
	} else if code != nvml.SUCCESS {
		return nil, code
	}
	return r.samples[:min(int(count), len(r.samples))], code
}
