//go:build !linux || !cgo

package nvml

import "syscall"

const built = false

var childAttributes *syscall.SysProcAttr
