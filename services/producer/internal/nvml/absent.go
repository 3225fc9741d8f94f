//go:build !linux || !cgo

package nvml

import "syscall"

// built says whether this build can load NVML, which needs Linux and cgo.
const built = false

var childAttributes *syscall.SysProcAttr
