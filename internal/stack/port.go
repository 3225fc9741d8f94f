package stack

import (
	"net"
	"strconv"
	"syscall"
)

// FreePort returns the preferred loopback port if it is free, and otherwise one that is.
func FreePort(preferred int) (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(preferred))
	if err != nil {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return 0, err
	}

	port := listener.Addr().(*net.TCPAddr).Port
	return port, release(listener.(*net.TCPListener))
}

// release frees a listener's port at once. Closing is not enough: a child process that is starting shares the socket
// until its exec, and would keep it listening.
func release(listener *net.TCPListener) error {
	if socket, err := listener.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) }) // only Linux allows it
	}
	return listener.Close()
}
