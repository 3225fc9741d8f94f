package ops

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// Listen opens a TCP address. If that is busy and orFree is set, it takes a free port on the same host.
func Listen(address string, orFree bool) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if host, _, malformed := net.SplitHostPort(address); err != nil && malformed == nil && orFree {
		listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; give a free address as host:port, such as 127.0.0.1:0", err)
	}
	return listener, nil
}

// GuardListener refuses a listener beyond loopback that has no token, unless the operator allows that.
func GuardListener(address net.Addr, token string, allowOpen bool) error {
	if tcp, ok := address.(*net.TCPAddr); token != "" || allowOpen || ok && tcp.IP.IsLoopback() {
		return nil
	}
	return fmt.Errorf("%s can be reached from other machines: set --token, or --allow-unauthenticated to let anyone in", address)
}

// SameToken compares two secrets in constant time.
func SameToken(given, want string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(want))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// Serve serves HTTP until ctx ends, and then gives open requests the drain time to finish.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, drain time.Duration) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	if err := server.Shutdown(draining); errors.Is(err, context.DeadlineExceeded) {
		return server.Close()
	}
	return nil
}
