package job

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestWithoutProcessesAJobIsGoneOnlyOnceItsMemoryIs(t *testing.T) {
	measure := func(second int64, gpuID string, usedGiB int64) *events.Measurement {
		return &events.Measurement{
			Envelope: events.Envelope{TimeUnixUS: second * 1e6},
			Devices:  []events.Device{{GPUID: gpuID, MemoryUsed: new(events.Bytes(usedGiB << 30))}},
		}
	}

	for name, c := range map[string]struct {
		beforeGrant, beforeStop, after int64
		gone                           bool
	}{
		"it still holds its memory":     {beforeGrant: 2, beforeStop: 8, after: 8},
		"its memory is free":            {beforeGrant: 2, beforeStop: 8, after: 2, gone: true},
		"a neighbour has come since":    {beforeGrant: 2, beforeStop: 12, after: 6, gone: true},
		"it never took any":             {beforeGrant: 2, beforeStop: 2, after: 2, gone: true},
		"it took some as it was ending": {beforeGrant: 2, beforeStop: 2, after: 8},
	} {
		d := departure{
			grant:   grants.Grant{GPUs: []grants.GPU{{GPUID: "n/a"}}, GrantedUnixUS: new(int64(10e6))},
			stopped: time.Unix(20, 0),
			ended:   time.Unix(30, 0),
		}

		assert.False(t, d.confirmedBy(measure(5, "n/a", c.beforeGrant)), name)
		assert.False(t, d.confirmedBy(measure(15, "n/a", c.beforeStop)), name)
		assert.False(t, d.confirmedBy(measure(35, "n/another machine's", 0)), name)
		assert.Equal(t, c.gone, d.confirmedBy(measure(35, "n/a", c.after)), name)
	}
}

func TestAnAPUWithoutAUniqueIDIsChosenByIndex(t *testing.T) {
	for _, identifier := range []string{"GPU-0000000000000000", "0000:c5:00.0"} {
		_, variables := selectGPUs([]grants.GPU{{Vendor: events.VendorAMD, DeviceIdentifier: identifier}}, false)
		assert.Equal(t, []string{"ROCR_VISIBLE_DEVICES=0"}, variables)
	}
}
