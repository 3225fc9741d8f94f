// Package nvml reads NVIDIA cards through a child process, because a call into the driver can block for good, end
// the process or corrupt its memory.
//
// The child is this same program, started under the name gpuyard-nvml; an init function takes over before main. It
// reads the cards in order and reports each as it goes, so a silence names the card that caused it. The Supervisor
// then goes on in a new child without that card, and tries the card again in the background.
package nvml

import (
	"errors"
	"fmt"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const childName = "gpuyard-nvml"

// DefaultLibrary is looked up on the loader's path.
const DefaultLibrary = "libnvidia-ml.so.1"

// A step is a card's index, or one of these.
const (
	stepEvents = -1 // collecting XIDs, after the last card
	stepDriver = -2 // loading the library or counting the cards
	stepLost   = -3 // no step of the child: the search for lost cards, which only a new process can find again
)

// request asks for one pass over the cards.
type request struct {
	Skip     []int `json:",omitempty"`
	WindowUS int64 // how far back the first pass looks for samples
}

// reply is the result of one step, and names the next.
type reply struct {
	Failure *Error     `json:",omitempty"`
	Driver  *Driver    `json:",omitempty"`
	Card    *card.Card `json:",omitempty"`
	XIDs    []card.XID `json:",omitempty"`
	Next    *int       `json:",omitempty"` // nil after the last step
}

// Driver describes the loaded library.
type Driver struct {
	Version string
	Lacks   []string // what cannot be measured for want of a function
}

// Error is a failure of the whole library, by its NVML code.
type Error struct {
	Code   int
	Detail string
}

// The codes that have an advice of their own. The last two are not NVML's.
const (
	codeNoPermission    = 4
	codeDriverNotLoaded = 9
	codeNoLibrary       = 12
	codeNoFunction      = 13
	codeMismatch        = 18
	codeNoCards         = -1
	codeNotBuilt        = -2
)

var explanations = map[int][2]string{
	codeNoLibrary: {"the NVML library cannot be loaded",
		"install the NVIDIA driver, or name its library with --nvml-library; in a container, pass --gpus all"},
	codeNoFunction:      {"the library is not NVML", "give --nvml-library the path of libnvidia-ml.so.1"},
	codeDriverNotLoaded: {"the NVIDIA driver is not loaded", "run modprobe nvidia, and check nvidia-smi"},
	codeMismatch: {"the NVML library and the loaded driver differ in version, as after an upgrade",
		"reboot, or reload the nvidia kernel modules"},
	codeNoPermission: {"the NVIDIA driver refuses this user", "give it access to /dev/nvidiactl and /dev/nvidia0 and up"},
	codeNoCards:      {"the NVIDIA driver has no GPU for this process", "check nvidia-smi -L; in a container, pass --gpus all"},
	codeNotBuilt:     {"NVML is absent from this build", "use a Linux build with cgo to measure NVIDIA cards"},
}

func (e *Error) Error() string { return e.Cause() + ": " + e.Advice() }

// Cause says what is wrong.
func (e *Error) Cause() string {
	cause := explanations[e.Code][0]
	if cause == "" {
		cause = fmt.Sprintf("NVML fails with code %d", e.Code)
	}
	if e.Detail != "" {
		cause += " (" + e.Detail + ")"
	}
	return cause
}

// Advice says what to change.
func (e *Error) Advice() string {
	if advice := explanations[e.Code][1]; advice != "" {
		return advice
	}
	return "check nvidia-smi and the kernel log"
}

// Absent reports whether err means that this machine has no NVML, and not that its driver is yet to work.
func Absent(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Code == codeNoLibrary || e.Code == codeNoFunction || e.Code == codeNotBuilt || e.Code == codeNoCards)
}

// ErrStalled is a call into the driver that did not return in time.
var ErrStalled = errors.New("a call into the NVIDIA driver did not return")
