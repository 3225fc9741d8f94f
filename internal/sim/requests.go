package sim

import (
	"cmp"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// The model servers behind the made-up routing records.
const (
	blockTokens        = 64
	stepMS             = 7
	prefillTokensPerMS = 16
	outputTokenMS      = 8
)

// Requests returns routing records for a span of the past: a few each minute, more by day. No router decided them.
func (f *Fleet) Requests(from time.Time, span time.Duration, model string, tenants []string) (records []events.Event) {
	random := rand.New(rand.NewPCG(f.seed, uint64(from.UnixNano())))
	load := f.gpuAt(gpu{}, from).daylight()
	perMinute := 1 + 3*load + random.Float64()

	for range int(span.Minutes() * perMinute) {
		at := from.Add(time.Duration(random.Int64N(int64(span))))
		record := f.request(random, at, load)
		record.Model = model
		record.Tenant = &tenants[random.IntN(len(tenants))]
		records = append(records, record)
	}
	return records
}

// request makes up one served request, under a load from 0 to 1.
func (f *Fleet) request(random *rand.Rand, at time.Time, load float64) *events.Routing {
	prompt := 600 + random.Int64N(6000)
	output := 40 + random.Int64N(400)
	bestBlocks := random.Int64N(prompt / blockTokens)

	worker, candidates := f.rankWorkers(random, load, prompt, bestBlocks*blockTokens)
	chosen := candidates[0]
	blocks := *chosen.OverlapTokens / blockTokens
	ttft := chosen.Score * (0.9 + 0.2*random.ExpFloat64())
	_, gpuID := f.GPU(int(worker))

	envelope := f.envelope(events.TypeRouting, at, strconv.FormatInt(worker, 10))
	return &events.Routing{
		Envelope: envelope,
		RoutingRecord: events.RoutingRecord{
			Pool:                       "agg",
			Outcome:                    "immediate",
			QueueWaitMS:                new(0.0),
			LogicalWorkerID:            &worker,
			DPRank:                     new(int64(0)),
			SchedulerID:                &worker,
			ReportedOverlapTokens:      chosen.OverlapTokens,
			SelectedOverlapBlocks:      &blocks,
			BestAvailableOverlapBlocks: &bestBlocks,
			OverlapRegretBlocks:        new(bestBlocks - blocks),
			PlacementReplicaID:         new(int64(0)),
		},

		RequestID:  envelope.ID,
		RequestUID: envelope.ID,
		Path:       "/v1/chat/completions",
		Streamed:   true,

		Policy:          "soonest",
		Worker:          &chosen.Worker,
		GPUIDs:          []string{gpuID},
		EligibleWorkers: new(int64(ServingParts)),
		Candidates:      candidates[:3],

		Status:           "done",
		HTTPStatus:       new(int64(200)),
		PromptTokens:     &prompt,
		CompletionTokens: &output,
		CachedTokens:     chosen.OverlapTokens,
		TTFTMS:           &ttft,
		LatencyMS:        new(ttft + outputTokenMS*float64(output)),
	}
}

// rankWorkers gives each worker a backlog and one of them a cached prefix,
// and sorts them by the time to their first token. Best is the number of the first.
func (f *Fleet) rankWorkers(
	random *rand.Rand, load float64, prompt, cached int64,
) (best int64, ranked []events.RoutingCandidate) {
	holder := random.IntN(ServingParts)
	for worker := range ServingParts {
		backlog := int64(1500 * load * random.ExpFloat64())
		var overlap int64
		if worker == holder {
			overlap = cached
		}

		ranked = append(ranked, events.RoutingCandidate{
			Worker:        f.workerName(worker),
			OverlapTokens: &overlap,
			BacklogTokens: backlog,
			Requests:      (backlog + 999) / 1000, // one for each thousand tokens, rounded up
			Score:         stepMS + float64(backlog+prompt-overlap)/prefillTokensPerMS,
		})
		if ranked[worker].Score < ranked[best].Score {
			best = int64(worker)
		}
	}

	slices.SortStableFunc(ranked, func(x, y events.RoutingCandidate) int { return cmp.Compare(x.Score, y.Score) })
	return best, ranked
}

// workerName is what a live router calls a serving GPU's model server,
// so that made-up and live records name the same worker.
func (f *Fleet) workerName(worker int) string {
	if worker >= len(f.listens) {
		return "simulated-" + strconv.Itoa(worker)
	}

	host, port, _ := net.SplitHostPort(f.listens[worker][0]) // a listener's own address always splits
	if addresses := f.nodes[0].addresses; len(addresses) > 0 && net.ParseIP(host).IsUnspecified() {
		host = addresses[0]
	}
	return "http://" + net.JoinHostPort(host, port)
}
