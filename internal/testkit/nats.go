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

// NATSServer is a test's own JetStream, open to anyone on loopback.
type NATSServer struct {
	URL string

	t      testing.TB
	config stack.NATSConfig
	server *stack.NATS
}

// NATS starts a server that has the streams.
func NATS(t testing.TB) *NATSServer {
	n := &NATSServer{t: t, config: stack.NATSConfig{Dir: t.TempDir(), Listen: FreeAddress(t)}}
	n.Start()
	t.Cleanup(n.Stop)
	n.URL = "nats://" + n.config.Listen
	b, err := bus.Connect(bus.Options{URL: n.URL})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, b.EnsureStreams(t.Context()))
	return n
}

// Start starts the server again after Stop, on the same port and data.
func (n *NATSServer) Start() {
	port := int(netip.MustParseAddrPort(n.config.Listen).Port())
	Await(n.t, func() error { // another test's child, if it was starting at Stop, has the listener until its exec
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

// Stop stops the server.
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

// Events delivers every event of one type, from the oldest on. E is such as *events.Fault.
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
