// Package card is what a source reads from one GPU, in the same form for every vendor. A nil reading is unknown.
package card

import (
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/readings"
)

// The vendors that a source can read.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
	Intel  = "intel"
)

// Silence is why a card gave no readings. It is empty for a card that answered.
type Silence string

// The ways in which a card can be silent.
const (
	Lost    Silence = "lost"
	Stalled Silence = "stalled"
)

// Identity is what is remembered of a card that stops answering.
type Identity struct {
	Vendor string
	Index  int
	UUID   string   `json:",omitempty"`
	PCI    string   `json:",omitempty"` // as sysfs writes it: 0000:9b:00.0
	Name   string   `json:",omitempty"`
	Files  []string `json:",omitempty"` // its device files, without folders: nvidia0, card1, renderD128
	// Instance is set on a MIG slice, whose Index and PCI are its parent's.
	Instance *Instance `json:",omitempty"`
}

// Instance places a MIG slice in its parent.
type Instance struct{ Index, GPU, Compute int }

// Card is one reading of a GPU or a MIG slice.
type Card struct {
	Identity
	Silence Silence `json:",omitempty"`
	Why     string  `json:",omitempty"` // the cause of the silence

	Readings readings.Values `json:",omitempty"`

	ClockReasons, UncorrectedECC *int64 `json:",omitempty"`
	RemapPending, RemapFailed    *bool  `json:",omitempty"`

	Processes []Process `json:",omitempty"`
	Unlisted  bool      `json:",omitempty"` // the driver would not list its processes
	Slices    []Card    `json:",omitempty"`
}

// Process is one process's use of a card.
type Process struct {
	PID         int      `json:"p"`
	Memory      *int64   `json:"m,omitempty"`
	Utilization *float64 `json:"u,omitempty"`
}

// XID is an error that NVML reported for a card.
type XID struct {
	PCI   string
	Index int
	Code  int64
}

// Identifier is the UUID. Where that is missing or masked it is the PCI address, else index-N.
func (id Identity) Identifier() string {
	name := fmt.Sprintf("index-%d", id.Index)
	if id.hasUUID() {
		return id.UUID
	} else if id.PCI != "" {
		name = id.PCI
	}
	if id.Instance != nil {
		name += fmt.Sprintf("-mig-%d-%d", id.Instance.GPU, id.Instance.Compute)
	}
	return name
}

// Anonymous reports whether nothing but the index is known, as when the lookup of a dead card fails.
func (id Identity) Anonymous() bool { return !id.hasUUID() && id.PCI == "" }

func (id Identity) hasUUID() bool {
	digits := strings.TrimPrefix(strings.TrimPrefix(id.UUID, "GPU-"), "MIG-")
	return strings.Trim(digits, "0xX-") != ""
}
