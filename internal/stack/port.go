package stack

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
)

// A spare port lies below those that the system gives out by itself. One of those could go to any new connection in the
// time between its choice and its use, or between two starts.
const (
	firstSparePort = 10_000
	sparePorts     = 12_000
	maxPortTries   = 100
)

// Spare ports are tried in turn from a random one, so that a process is not given one twice before it listens there.
var (
	spareOffset = rand.IntN(sparePorts)
	sparesTried atomic.Int32
)

// FreePort returns the preferred loopback port if it is free, and otherwise one that is. 0 prefers none.
func FreePort(preferred int) (port int, err error) {
	port = preferred
	for range maxPortTries {
		if port != 0 {
			var listener net.Listener
			if listener, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
				return port, release(listener.(*net.TCPListener))
			}
		}
		port = firstSparePort + (spareOffset+int(sparesTried.Add(1)))%sparePorts
	}
	return 0, err
}

// release frees a listener's port at once. Closing is not enough: a child process that is starting shares the socket
// until its exec, and would keep it listening.
func release(listener *net.TCPListener) error {
	if socket, err := listener.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) }) // only Linux allows it
	}
	return listener.Close()
}
