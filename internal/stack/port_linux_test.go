package stack_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
)

func TestAReleasedPortIsFreeThoughAStartingChildSharesIt(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	childsCopy, err := listener.File()
	require.NoError(t, err)
	defer childsCopy.Close()
	require.NoError(t, stack.Release(listener))

	port := listener.Addr().(*net.TCPAddr).Port
	got, err := stack.FreePort(port)
	require.NoError(t, err)
	require.Equal(t, port, got)
}
