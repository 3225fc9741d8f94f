package explain_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const gpuID = "n1/GPU-1"

var source = events.NewSource("test")

// routed is the record of a request that went to worker a at once, and succeeded.
func routed(id, uid, pool string, at time.Time) *events.Routing {
	return &events.Routing{
		Envelope:      source.Next(events.TypeRouting, at),
		RoutingRecord: events.RoutingRecord{Pool: pool, Outcome: "immediate"},
		RequestID:     id,
		RequestUID:    uid,
		Model:         "llama",
		Policy:        "soonest",
		Status:        "done",
		Worker:        new("a"),
		LatencyMS:     new(2500.0),
	}
}

// throttledSample is a measurement of gpuID in which only power and health are known.
func throttledSample(at time.Time, watts float64) *events.Measurement {
	return &events.Measurement{
		Envelope: source.Next(events.TypeMeasurement, at),
		Node:     "n1",
		Devices: []events.Device{{
			Vendor:           "nvidia",
			DeviceIdentifier: "GPU-1",
			GPUID:            gpuID,
			PowerWatts:       &watts,
			Health:           new(events.HealthThrottled),
		}},
	}
}

func TestRequest(t *testing.T) {
	t.Parallel()
	at := time.Now().Add(-time.Hour).Truncate(time.Second)

	full := routed("r1", "u1", "agg", at)
	full.Outcome = "queued"
	full.QueueWaitMS = new(120.0)
	full.QueueReason = new("prefill")
	full.TTFTMS = new(340.0)
	full.GPUIDs = []string{gpuID, "n1/GPU-2"}
	full.EligibleWorkers = new(int64(4))
	full.FailedWorkers = []string{"c"}
	full.Candidates = []events.RoutingCandidate{
		{Worker: "a", Score: 90, OverlapTokens: new(int64(8192)), Requests: 1},
		{Worker: "b", Score: 700, OverlapTokens: new(int64(0)), Requests: 3, BacklogTokens: 2000, Throttled: true},
	}

	// A later request reuses the client's id.
	refused := routed("r1", "u2", "agg", at.Add(time.Minute))
	refused.Status = "refused"
	refused.Error = new("queue_timeout")
	refused.HTTPStatus = new(int64(429))
	refused.Worker = nil
	refused.Outcome = "queued"
	refused.QueueReason = new("capacity")
	refused.Simulated = true

	url := recordertest.Database(t,
		full,
		refused,
		routed("r2", "u3", "decode", at),
		routed("r2", "u3", "prefill", at),
		throttledSample(at.Add(-2*time.Second), 650),
		throttledSample(at.Add(3*time.Second), 100),
		&events.Fault{
			Envelope: source.Next(events.TypeFault, at.Add(time.Second)),
			Node:     "n1",
			GPUID:    new(gpuID),
			Kind:     events.FaultXID,
			Class:    events.ClassHardware,
			Code:     new(int64(79)),
		},
	)
	db, err := query.Open(t.Context(), url, 0)
	require.NoError(t, err)
	defer db.Close()

	explained := func(id string) []explain.Explanation {
		all, err := explain.Request(t.Context(), db, id)
		require.NoError(t, err)
		return all
	}

	reused := explained("r1")
	require.Len(t, reused, 2)
	assert.Regexp(t,
		`^Simulated request r1 .* refused after 2.5 s with HTTP 429, because no worker had room`,
		reused[0].Paragraphs[0])
	assert.Equal(t, []string{
		"It waited at the router because every worker had its limit of requests, and was never released.",
	}, reused[0].Paragraphs[1:])
	assert.Equal(t, []string{
		"It went to a: the policy soonest looks for the least wait for the request, counting what it costs others," +
			" and among 4 it scored best, at 90 ms." +
			" It had about 8,192 tokens of the prompt cached and 1 other request.",
		"It waited 120 ms at the router for its best worker to finish the prompts ahead of it.",
		"Second came b, at 700 ms: it had none of the prompt cached, 3 other requests," +
			" 2,000 tokens left to prefill and a throttled GPU." +
			" It was first sent to c, which failed before answering.",
		"GPU n1/GPU-1, 2.0 s before the request: 650 W, health throttled.",
		"GPU n1/GPU-2 has no measurement from that time.",
		"GPU n1/GPU-1 reported XID 79, 1.0 s after the request arrived.",
	}, reused[1].Paragraphs[1:])
	assert.Equal(t, reused[1:], explained("u1"))

	split := explained("r2")
	require.Len(t, split, 1)
	assert.Regexp(t, "Its prefill went to a.*GPUs are unknown.*Its decoding went to a",
		strings.Join(split[0].Paragraphs, " "))

	assert.Empty(t, explained("'; --\x00\xff"))
}
