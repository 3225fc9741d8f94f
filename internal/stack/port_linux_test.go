package stack

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReleasedPortIsFreeThoughAStartingChildSharesIt(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	childsCopy, err := listener.File()
	require.NoError(t, err)
	defer childsCopy.Close()
	require.NoError(t, release(listener))

	port := listener.Addr().(*net.TCPAddr).Port
	got, err := FreePort(port)
	require.NoError(t, err)
	require.Equal(t, port, got)
}
