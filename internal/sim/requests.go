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

const blockTokens = 64

// Requests returns routing records for a span of the past: a few each minute, more by day. No router decided them.
func (f *Fleet) Requests(from time.Time, span time.Duration, model string, tenants []string) (records []events.Event) {
	random := rand.New(rand.NewPCG(f.seed, uint64(from.UnixNano())))
	load := f.moment(gpu{}, from).daylight()
	for range int(span.Minutes() * (1 + 3*load + random.Float64())) {
		at, prompt, output := from.Add(time.Duration(random.Int64N(int64(span)))), 600+random.Int64N(6000), 40+random.Int64N(400)
		bestBlocks := random.Int64N(prompt / blockTokens)
		worker, candidates := f.weigh(random, load, prompt, bestBlocks*blockTokens)
		chosen := candidates[0]
		blocks, ttft := *chosen.OverlapTokens/blockTokens, chosen.Score*(0.9+0.2*random.ExpFloat64())
		_, gpuID := f.GPU(int(worker))
		r := &events.Routing{
			Envelope: f.envelope(events.TypeRouting, at, strconv.FormatInt(worker, 10)),
			RoutingRecord: events.RoutingRecord{
				Pool: "agg", Outcome: "immediate", QueueWaitMS: new(0.0), LogicalWorkerID: &worker, DPRank: new(int64(0)), SchedulerID: &worker,
				ReportedOverlapTokens: chosen.OverlapTokens, SelectedOverlapBlocks: &blocks, BestAvailableOverlapBlocks: &bestBlocks,
				OverlapRegretBlocks: new(bestBlocks - blocks), PlacementReplicaID: new(int64(0)),
			},
			Model: model, Tenant: &tenants[random.IntN(len(tenants))], Policy: "soonest", Worker: &chosen.Worker, GPUIDs: []string{gpuID},
			Status: "done", HTTPStatus: new(int64(200)), Path: "/v1/chat/completions", Streamed: true,
			PromptTokens: &prompt, CompletionTokens: &output, CachedTokens: chosen.OverlapTokens, TTFTMS: &ttft, LatencyMS: new(ttft + 8*float64(output)),
			EligibleWorkers: new(int64(ServingParts)), Candidates: candidates[:3],
		}
		r.RequestID, r.RequestUID = r.ID, r.ID
		records = append(records, r)
	}
	return records
}

// weigh gives each worker a backlog and one of them a cached prefix, and ranks them by their first token.
func (f *Fleet) weigh(random *rand.Rand, load float64, prompt, cached int64) (best int64, ranked []events.RoutingCandidate) {
	holder := random.IntN(ServingParts)
	for worker := range ServingParts {
		c := events.RoutingCandidate{Worker: f.workerName(worker), OverlapTokens: new(int64(0)), BacklogTokens: int64(1500 * load * random.ExpFloat64())}
		if worker == holder {
			*c.OverlapTokens = cached
		}
		c.Requests, c.Score = (c.BacklogTokens+999)/1000, 7+float64(c.BacklogTokens+prompt-*c.OverlapTokens)/16
		if ranked = append(ranked, c); c.Score < ranked[best].Score {
			best = int64(worker)
		}
	}
	slices.SortStableFunc(ranked, func(x, y events.RoutingCandidate) int { return cmp.Compare(x.Score, y.Score) })
	return best, ranked
}

// workerName is what a live router calls a serving GPU's model server, so that its past and present are one worker.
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
