package recorder_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

// BenchmarkViews asks the summary views over 30 daily partitions of 10,000 simulated GPUs, with 300,000
// requests and 60,000 grants.
func BenchmarkViews(b *testing.B) {
	url := recordertest.Database(b)
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: benchNodes, GPUs: gpus})
	node, gpu := fleet.GPU(0)
	for day := range 30 {
		start := time.Now().Add(-time.Minute).AddDate(0, 0, -day)
		batch := decisions(start, node, gpu, day)
		for tick := range 3 {
			batch = append(batch, measurements(fleet, start, tick)...)
		}
		recordertest.Store(b, url, batch...)
	}
	testkit.Exec(b, url, `ANALYZE`)

	conn, err := pgconn.Connect(b.Context(), url)
	require.NoError(b, err)
	defer conn.Close(b.Context())

	questions := []struct{ name, from string }{
		{"latest-samples", `gpu_samples ORDER BY time DESC LIMIT 100`},
		{"gpu-history", `gpu_samples WHERE gpu_id = '` + gpu + `'`},
		{"one-gpu", `gpus WHERE gpu_id = '` + gpu + `'`},
		{"all-gpus", `gpus`},
		{"one-workload", `workloads WHERE workload = (SELECT min(workload) FROM gpuyard_store.holdings)`},
		{"all-workloads", `workloads`},
		{"one-allocation", `allocations WHERE workload = 'run:sim/3-7'`},
		{"all-allocations", `allocations`},
		{"one-request", `requests WHERE request_id = '3-7'`},
		{"latest-requests", `requests ORDER BY time DESC LIMIT 100`},
		{"one-grant", `grants WHERE grant_id = '3-7'`},
		{"latest-grants", `grants ORDER BY time DESC LIMIT 100`},
	}
	for _, question := range questions {
		b.Run(question.name, func(b *testing.B) {
			for b.Loop() {
				result := conn.ExecParams(b.Context(), `SELECT * FROM gpuyard.`+question.from, nil, nil, nil, nil).Read()
				require.NoError(b, result.Err)
				require.NotEmpty(b, result.Rows)
				b.ReportMetric(float64(len(result.Rows)), "rows")
			}
		})
	}
}

// decisions makes one day's simulated requests and grants.
func decisions(end time.Time, node, gpu string, day int) (all []events.Event) {
	source := events.NewSource("bench")
	for i := range 10_000 {
		id := fmt.Sprint(day, "-", i)
		at := end.Add(time.Duration(-i) * time.Second)
		all = append(all, &events.Routing{
			Envelope:      source.Next(events.TypeRouting, at),
			RequestID:     id,
			RequestUID:    id,
			Model:         "m" + strconv.Itoa(i%3),
			Status:        "done",
			RoutingRecord: events.RoutingRecord{Pool: "agg"},
		})

		// A fifth of the ids are also grants.
		if i%5 != 2 {
			continue
		}
		for step, action := range []string{events.GrantGranted, events.GrantReleased} {
			all = append(all, &events.Grant{
				Envelope:   source.Next(events.TypeGrant, at.Add(time.Duration(step)*time.Second)),
				Node:       node,
				Action:     action,
				GrantID:    id,
				Workload:   "run:sim/" + id,
				GPUIDs:     []string{gpu},
				GrantBytes: 1 << 30,
			})
		}
	}

	for _, e := range all {
		e.Head().Simulated = true
	}
	return all
}
