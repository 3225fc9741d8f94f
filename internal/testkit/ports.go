package testkit

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
)

var givenPorts sync.Map

// freePort picks below the range from which the kernel gives ports to clients and to ":0", so that the port is
// still free when a stopped server comes back to it.
func freePort(t testing.TB) int {
	for {
		wanted := 12000 + rand.IntN(20000)
		got, err := stack.FreePort(wanted)
		require.NoError(t, err)
		if _, given := givenPorts.LoadOrStore(wanted, true); got == wanted && !given {
			return got
		}
	}
}

// FreeAddress returns a host:port on loopback where nothing listens.
func FreeAddress(t testing.TB) string { return "127.0.0.1:" + strconv.Itoa(freePort(t)) }
