package stack

import "syscall"

// DieWithParent has the kernel signal a child when the thread that started it ends.
func DieWithParent(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }
