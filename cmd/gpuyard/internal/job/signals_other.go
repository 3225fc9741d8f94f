//go:build !unix

package job

import (
	"os"
	"syscall"
)

var passedOn = []os.Signal{syscall.SIGINT, syscall.SIGTERM}
