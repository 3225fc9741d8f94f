package testkit

import (
	"context"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/libs/events"
)

// NATSServer is a test's own JetStream server. It listens on loopback, and asks for no password.
type NATSServer struct {
	URL string

	t      testing.TB
	config stack.NATSConfig
	server *stack.NATS
}

// NATS starts a server and creates gpuyard's streams on it. The end of the test stops it.
func NATS(t testing.TB) *NATSServer {
	config := stack.NATSConfig{Dir: t.TempDir(), Listen: FreeAddress(t)}
	server := &NATSServer{URL: "nats://" + config.Listen, t: t, config: config}
	server.Start()
	t.Cleanup(server.Stop)

	b, err := bus.Connect(bus.Options{URL: server.URL})
	require.NoError(t, err)
	defer b.Close()

	require.NoError(t, b.EnsureStreams(t.Context()))
	require.NoError(t, b.OpenFleet(t.Context()))
	return server
}

// Start starts the server again after Stop, on the same port and data.
func (n *NATSServer) Start() {
	// The port can stay in use for a moment after Stop. A child process that another test was starting just then
	// shares the listener until its exec.
	port := int(netip.MustParseAddrPort(n.config.Listen).Port())
	Await(n.t, func() error {
		free, err := stack.FreePort(port)
		if err == nil && free != port {
			return fmt.Errorf("%s is still in use", n.config.Listen)
		}
		return err
	})

	var err error
	n.server, err = stack.StartNATS(n.config)
	require.NoError(n.t, err)
}

// Stop stops the server, and keeps its data.
func (n *NATSServer) Stop() { n.server.Stop() }

// Bus opens a connection to the server.
func (n *NATSServer) Bus() *bus.Bus { return Connect(n.t, n.URL) }

// Bus starts a server, and connects to it.
func Bus(t testing.TB) *bus.Bus { return NATS(t).Bus() }

// Connect opens a connection for as long as the test runs.
func Connect(t testing.TB, url string) *bus.Bus {
	b, err := bus.Connect(bus.Options{URL: url, Name: "test"})
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

// Events delivers every event of one type, from the oldest on. E is the type's Go type, such as *events.Fault.
func Events[E events.Event](t testing.TB, b *bus.Bus, eventType events.Type) <-chan E {
	received := make(chan E, 1024)
	Go(t, func(ctx context.Context) error {
		b.Follow(ctx, bus.View{Types: []events.Type{eventType}}, func(e events.Event) {
			select {
			case received <- e.(E):
			case <-ctx.Done():
			}
		})
		return nil
	})
	return received
}
