package sim

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// Requests returns routing records for a span of the past: a few each minute, more by day. No router decided them.
func (f *Fleet) Requests(from time.Time, span time.Duration, model string, tenants []string) (records []events.Event) {
	random := rand.New(rand.NewPCG(f.seed, uint64(from.UnixNano())))
	load := f.moment(gpu{}, from).daylight()
	for range int(span.Minutes() * (1 + 3*load + random.Float64())) {
		at, worker := from.Add(time.Duration(random.Int64N(int64(span)))), random.Int64N(ServingParts)
		name, prompt, output := "simulated-"+strconv.FormatInt(worker, 10), 600+random.Int64N(6000), 40+random.Int64N(400)
		blocks := random.Int64N(prompt / blockTokens)
		cached := blocks * blockTokens
		ttft := 7 + float64(prompt-cached)/16*(1+load*random.ExpFloat64())
		_, gpuID := f.GPU(int(worker))
		r := &events.Routing{
			Envelope: f.envelope(events.TypeRouting, at, name),
			RoutingRecord: events.RoutingRecord{
				Pool: "agg", Outcome: "immediate", QueueWaitMS: new(0.0), LogicalWorkerID: &worker, DPRank: new(int64(0)), SchedulerID: &worker,
				ReportedOverlapTokens: &cached, SelectedOverlapBlocks: &blocks, BestAvailableOverlapBlocks: &blocks,
				OverlapRegretBlocks: new(int64(0)), PlacementReplicaID: new(int64(0)),
			},
			Model: model, Tenant: &tenants[random.IntN(len(tenants))], Policy: "soonest", Worker: &name, GPUIDs: []string{gpuID},
			Status: "done", HTTPStatus: new(int64(200)), Path: "/v1/chat/completions", Streamed: true,
			PromptTokens: &prompt, CompletionTokens: &output, CachedTokens: &cached, TTFTMS: &ttft, LatencyMS: new(ttft + 8*float64(output)),
		}
		r.RequestID, r.RequestUID = r.ID, r.ID
		records = append(records, r)
	}
	return records
}

const blockTokens = 64
