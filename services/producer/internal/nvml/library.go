//go:build linux && cgo

package nvml

import (
	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// maxXIDs bounds the events of one pass; the rest wait for the next.
const maxXIDs = 256

// library is the loaded NVML. Calling a function that the driver lacks ends the process, so every call asks has first.
type library struct {
	driver  Driver
	symbols map[string]bool
	dl      *dl.DynamicLibrary
	events  nvml.EventSet
	watched map[nvml.Device]card.Identity
	cursors map[string]*cursor // by the identifier of a card or slice
	lists   rawCalls
}

func open(path string) (*library, *Error) {
	l := &library{dl: dl.New(path, dl.RTLD_LAZY|dl.RTLD_GLOBAL), symbols: map[string]bool{},
		watched: map[nvml.Device]card.Identity{}, cursors: map[string]*cursor{}}
	if err := l.dl.Open(); err != nil {
		return nil, &Error{Code: codeNoLibrary, Detail: err.Error()}
	}
	for _, name := range []string{"Init_v2", "DeviceGetCount_v2", "DeviceGetHandleByIndex_v2", "DeviceGetUUID"} {
		if !l.has(name) {
			return nil, &Error{Code: codeNoFunction, Detail: path + " has no nvml" + name}
		}
	}
	if err := nvml.SetLibraryOptions(nvml.WithLibraryPath(path)); err != nil {
		return nil, &Error{Code: codeNoLibrary, Detail: err.Error()}
	}
	if code := nvml.Init(); code != nvml.SUCCESS {
		return nil, &Error{Code: int(code)}
	}
	l.lists = newRawCalls(l.has)
	l.describe()
	return l, nil
}

// has reports whether the driver has the function, named without its "nvml".
func (l *library) has(name string) bool {
	found, known := l.symbols[name]
	if !known {
		found = l.dl.Lookup("nvml"+name) == nil
		l.symbols[name] = found
	}
	return found
}

func (l *library) describe() {
	if l.has("SystemGetDriverVersion") {
		l.driver.Version, _ = nvml.SystemGetDriverVersion()
	}
	for _, feature := range [][2]string{
		{"DeviceGetMemoryInfo_v2", "used memory without the driver's reserve"},
		{"DeviceGetProcessUtilization", "utilisation by process"},
		{"DeviceGetSamples", "utilisation over the whole interval"},
		{"GpmMetricsGet", "SM and tensor activity"},
		{"DeviceGetRemappedRows", "row remaps"},
		{"EventSetCreate", "XID events"},
	} {
		if !l.has(feature[0]) {
			l.driver.Lacks = append(l.driver.Lacks, feature[1])
		}
	}
}

func (l *library) count() (int, *Error) {
	count, code := nvml.DeviceGetCount()
	if code != nvml.SUCCESS {
		return 0, &Error{Code: int(code)}
	} else if count == 0 {
		return 0, &Error{Code: codeNoCards}
	}
	return count, nil
}

// watch asks for a card's XIDs, once.
func (l *library) watch(device nvml.Device, id card.Identity) {
	_, known := l.watched[device]
	l.watched[device] = id
	if known || !l.has("EventSetCreate") || !l.has("DeviceRegisterEvents") || !l.has("EventSetWait_v2") && !l.has("EventSetWait") {
		return
	}
	if l.events == nil {
		set, code := nvml.EventSetCreate()
		if code != nvml.SUCCESS {
			return
		}
		l.events = set
	}
	_ = device.RegisterEvents(nvml.EventTypeXidCriticalError, l.events) // a card without events is left to the kernel log
}

func (l *library) xids() (found []card.XID) {
	for range maxXIDs {
		if l.events == nil {
			break
		}
		event, code := l.events.Wait(0)
		if code != nvml.SUCCESS {
			break
		}
		if id, known := l.watched[event.Device]; known && event.EventType&nvml.EventTypeXidCriticalError != 0 {
			found = append(found, card.XID{PCI: id.PCI, Index: id.Index, Code: int64(event.EventData)})
		}
	}
	return found
}
