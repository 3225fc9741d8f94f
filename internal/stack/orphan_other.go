//go:build !linux

package stack

import "syscall"

// DieWithParent has no effect on this system, where the next start ends a server that was left running.
func DieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
