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

// givenPorts holds a UDP socket for each TCP port that was given out, which keeps the number from every other test process.
var givenPorts sync.Map

// freePort picks below the range from which the kernel gives ports to clients and to ":0", so that the port is
// still free when a stopped server comes back to it.
func freePort(t testing.TB) int {
	for {
		wanted := 12000 + rand.IntN(20000)
		marker, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: wanted})
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		require.NoError(t, err)
		givenPorts.Store(wanted, marker)
		got, err := stack.FreePort(wanted)
		require.NoError(t, err)
		if got == wanted {
			return got
		}
	}
}

// FreeAddress returns a host:port on loopback where nothing listens.
func FreeAddress(t testing.TB) string { return "127.0.0.1:" + strconv.Itoa(freePort(t)) }
