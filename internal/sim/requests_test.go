package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

func TestPastRequestsNameTheLiveWorkersAndExplainTheirChoice(t *testing.T) {
	fleet := NewFleet(FleetConfig{
		Addresses: []string{"192.0.2.7"},
		Listens:   [][]string{{"[::]:8101"}, {"0.0.0.0:8102"}, {"127.0.0.1:8103"}},
	})

	names := map[int64]string{}
	for _, e := range fleet.Requests(noon, time.Hour, "demo", []string{"docs"}) {
		r := e.(*events.Routing)
		names[*r.LogicalWorkerID] = *r.Worker
		require.Equal(t, *r.Worker, r.Candidates[0].Worker)
		require.LessOrEqual(t, r.Candidates[0].Score, r.Candidates[1].Score)
		require.GreaterOrEqual(t, *r.OverlapRegretBlocks, int64(0))
	}

	require.Equal(t, map[int64]string{
		0: "http://192.0.2.7:8101",
		1: "http://192.0.2.7:8102",
		2: "http://127.0.0.1:8103",
		3: "simulated-3",
	}, names)
}
