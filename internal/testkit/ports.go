package testkit

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
)

// The ports that tests are given. They lie below the range that the kernel uses for clients and for ":0", so that a
// port is still free when a stopped server is started on it again. They lie above those that `up` chooses.
const (
	firstPort = 22000
	portCount = 10000
)

// reservedPorts keeps a UDP socket open for each TCP port that was given out. Every test process opens that socket
// before it takes a port, so no two of them take the same one.
var reservedPorts sync.Map

// freePort returns a TCP port on loopback that is reserved for this process until it exits.
func freePort(t testing.TB) int {
	for {
		wanted := firstPort + rand.IntN(portCount)
		reservation, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: wanted})
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		require.NoError(t, err)
		reservedPorts.Store(wanted, reservation)

		got, err := stack.FreePort(wanted)
		require.NoError(t, err)
		if got == wanted {
			return got
		}
	}
}

// FreeAddress returns a host:port on loopback where nothing listens.
func FreeAddress(t testing.TB) string { return "127.0.0.1:" + strconv.Itoa(freePort(t)) }
