//go:build !unix

package job

import (
	"os"
	"syscall"
)

// forwardedSignals are caught and sent on to the command.
var forwardedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}
