package stack

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPortThatIsTakenGivesWayToOneThatNoConnectionWillGet(t *testing.T) {
	const firstEphemeralPort = 32768 // on Linux; it is higher elsewhere
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()

	for _, preferred := range []int{taken.Addr().(*net.TCPAddr).Port, 0} {
		port, err := FreePort(preferred)
		require.NoError(t, err)
		require.Positive(t, port)
		require.Less(t, port, firstEphemeralPort)
	}
}
