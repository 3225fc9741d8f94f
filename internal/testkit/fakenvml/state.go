package fakenvml

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// NVML return codes, for State.Init and GPU.Error.
const (
	DriverNotLoaded = 9
	GPUIsLost       = 15
	VersionMismatch = 18
	Unknown         = 999
)

// None is a reading that the card does not report.
const None = math.MaxUint64

// State is what the library answers from.
type State struct {
	Init int  // the code that nvmlInit returns
	Reap bool // hide processes that have exited, as the driver does
	GPUs []GPU
	Keys string // further key=value pairs of the driver line
}

// GPU is one card, or one MIG slice. The zero value is an idle 80 GiB H100 named UUID(index).
type GPU struct {
	UUID, Name, PCI string
	MemoryTotal     uint64
	MemoryUsed      uint64 // zero: the sum over Processes
	Utilization     uint64 // zero: the sum over Processes
	Processes       []Process
	Slices          []GPU
	XIDs            []int  // append to raise one
	Error           int    // the code that every call returns
	Hang            string // calls whose name holds this never return; "all" for every call
	Keys            string // further key=value pairs, such as "temperature=91 ecc=2"
}

// Process is one process on a GPU.
type Process struct {
	PID         int
	Memory      uint64
	Utilization uint64
	Type        string // compute unless given: "graphics", "mps", "compute,graphics", or "sample" for a bare sample
}

// UUID is the UUID of the card at index, unless it is given one.
func UUID(index int) string { return fmt.Sprintf("GPU-fa4e0000-0000-4000-8000-%012d", index) }

// String is the state file's text.
func (s State) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "driver init=%d %s", s.Init, s.Keys)
	if s.Reap {
		b.WriteString(" reap=1")
	}
	b.WriteString("\n")
	for _, gpu := range s.GPUs {
		gpu.write(&b, "gpu")
	}
	return b.String()
}

func (g GPU) write(b *strings.Builder, kind string) {
	xids := strings.ReplaceAll(strings.Trim(fmt.Sprint(g.XIDs), "[]"), " ", ",")
	fmt.Fprintln(b, kind+pair("uuid", g.UUID)+pair("name", g.Name)+pair("pci", g.PCI)+
		pair("memory_total", number(g.MemoryTotal))+pair("memory_used", number(g.MemoryUsed))+
		pair("util", number(g.Utilization))+pair("xids", xids)+pair("error", number(uint64(g.Error)))+
		pair("hang", g.Hang), g.Keys)
	for _, p := range g.Processes {
		fmt.Fprintln(b, p.line())
	}
	for _, slice := range g.Slices {
		slice.write(b, "mig")
	}
}

func (p Process) line() string {
	readings := pair("pid", strconv.Itoa(p.PID)) + pair("memory", number(p.Memory)) + pair("util", number(p.Utilization))
	if p.Type == "sample" {
		return "sample" + readings
	}
	return "process" + readings + pair("type", p.Type)
}

func pair(key, value string) string {
	switch {
	case value == "":
		return ""
	case strings.Contains(value, " "):
		return " " + key + `="` + value + `"`
	}
	return " " + key + "=" + value
}

func number(n uint64) string {
	switch n {
	case 0:
		return ""
	case None:
		return "none"
	}
	return strconv.FormatUint(n, 10)
}
