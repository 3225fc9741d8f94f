//go:build linux && cgo

package producer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer"
)

func TestMeasurementsComeToBearTheirInstants(t *testing.T) {
	for _, source := range []string{producer.SourceNVML, producer.SourceSim} {
		t.Run(source, func(t *testing.T) {
			r := newRig(t, using())
			r.Source = source
			r.Interval = 130 * time.Millisecond
			r.start()

			onInstant := func(m *events.Measurement) bool { return m.TimeUnixUS%r.Interval.Microseconds() == 0 }
			previous := r.next()
			r.until(func(m *events.Measurement) bool {
				assert.InDelta(t, m.Time().Sub(previous.Time()).Milliseconds(), *m.Devices[0].IntervalMS, 2)
				bothOnInstants := onInstant(previous) && onInstant(m)
				previous = m
				return bothOnInstants
			})
		})
	}
}
