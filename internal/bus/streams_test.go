package bus_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/libs/events"
)

// A stream that Streams left out would be neither created nor recorded.
func TestTheStreamsAreThoseThatTheTypesName(t *testing.T) {
	var named []bus.Stream
	for _, eventType := range events.Types() {
		named = append(named, bus.StreamOf(eventType))
	}
	require.Subset(t, bus.Streams(), named)
	require.Subset(t, named, bus.Streams())
}
