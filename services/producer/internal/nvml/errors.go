package nvml

import (
	"errors"
	"fmt"
)

// ErrStalled is a call into the driver that did not return in time.
var ErrStalled = errors.New("a call into the NVIDIA driver did not return")

// Error is a failure of the whole library.
type Error struct {
	// Code is NVML's return code, or a negative one of our own.
	Code int
	// Detail may add to what the code says.
	Detail string
}

// The codes that have advice of their own. The negative ones are not NVML's.
const (
	codeNoPermission    = 4
	codeDriverNotLoaded = 9
	codeNoLibrary       = 12
	codeNoFunction      = 13
	codeMismatch        = 18
	codeNoCards         = -1
	codeNotBuilt        = -2
)

// explanation says what a code means, and what to do about it.
type explanation struct {
	cause  string
	advice string
}

var explanations = map[int]explanation{
	codeNoLibrary: {
		cause:  "the NVML library cannot be loaded",
		advice: "install the NVIDIA driver, or name its library with --nvml-library; in a container, pass --gpus all",
	},
	codeNoFunction: {
		cause:  "the library is not NVML",
		advice: "give --nvml-library the path of libnvidia-ml.so.1",
	},
	codeDriverNotLoaded: {
		cause:  "the NVIDIA driver is not loaded",
		advice: "run modprobe nvidia, and check nvidia-smi",
	},
	codeMismatch: {
		cause:  "the NVML library and the loaded driver differ in version, as after an upgrade",
		advice: "reboot, or reload the nvidia kernel modules",
	},
	codeNoPermission: {
		cause:  "the NVIDIA driver refuses this user",
		advice: "give it access to /dev/nvidiactl and /dev/nvidia0 and up",
	},
	codeNoCards: {
		cause:  "the NVIDIA driver has no GPU for this process",
		advice: "check nvidia-smi -L; in a container, pass --gpus all",
	},
	codeNotBuilt: {
		cause:  "NVML is absent from this build",
		advice: "use a Linux build with cgo to measure NVIDIA cards",
	},
}

func (e *Error) Error() string { return e.Cause() + ": " + e.Advice() }

// Cause says what is wrong.
func (e *Error) Cause() string {
	cause := explanations[e.Code].cause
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
	if advice := explanations[e.Code].advice; advice != "" {
		return advice
	}
	return "check nvidia-smi and the kernel log"
}

// Absent reports whether err means that this machine has no NVML, as opposed to a driver that does not work yet.
func Absent(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Code == codeNoLibrary || e.Code == codeNoFunction || e.Code == codeNotBuilt || e.Code == codeNoCards)
}
