package verdict

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestServicesThatStartLateKnowWhatWasEmptied(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	url := "GPUYARD_NATS_URL=" + nats.URL
	source := events.NewSource("test")

	device := func(gpuID string, percent events.Percent) events.Device {
		return events.Device{
			Vendor:             events.VendorNVIDIA,
			GPUID:              gpuID,
			DeviceIdentifier:   gpuID[2:],
			IntervalMS:         new(time.Hour.Milliseconds()),
			Health:             new(events.HealthOK),
			ComputeUtilization: &percent,
			MemoryUsed:         new(events.Bytes(0)),
			MemoryTotalBytes:   new(int64(80 << 30)),
		}
	}
	measurement := func(node string, devices ...events.Device) events.Event {
		return &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: node, Devices: devices}
	}
	emptied := func(node string, gpuID *string) events.Event {
		envelope := source.Next(events.TypeAction, time.Now().Add(-time.Hour))
		return &events.Action{Envelope: envelope, Node: node, GPUID: gpuID, Kind: events.ActionEmptied, Outcome: events.OutcomeDone}
	}
	require.NoError(t, nats.Bus().Publish(t.Context(),
		emptied("a", new("a/GPU-spare")),
		emptied("b", nil),
		measurement("a", device("a/GPU-spare", 0), device("a/GPU-busy", 70)),
		measurement("b", device("b/GPU-0", 0)),
	))

	require.Regexp(t, `emptied +ok +2 GPUs, which admission fills last; whole nodes: b\n`, testkit.Output(t, url, "status"))
	require.Regexp(t, `a/GPU-spare.*"emptied"`, testkit.Output(t, url, "top", "--json"))

	testkit.Start(t, url, "admission")
	given := testkit.Output(t, url, "run", "--node", "a", "--memory", "1GiB", "--", "printenv", "CUDA_VISIBLE_DEVICES")
	require.Equal(t, "GPU-busy\n", given)
}
