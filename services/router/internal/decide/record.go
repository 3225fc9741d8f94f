package decide

import "github.com/gpuyard/gpuyard/libs/events"

// Stay is a request's time in the router's queue, in milliseconds on the caller's clock.
type Stay struct {
	Queued, Released      bool
	EnteredMS, ReleasedMS float64
}

// Record writes the decision as the keys of a routing record. The caller adds the worker, rank and replica.
func (d *Decision) Record(pool string, stay Stay) events.RoutingRecord {
	record := events.RoutingRecord{Pool: pool, Outcome: "immediate", QueueWaitMS: new(0.0)}
	if stay.Queued {
		record.Outcome, record.QueueEnteredAtMS, record.QueueWaitMS = "queued", new(stay.EnteredMS), nil
		if stay.Released {
			record.ReleasedAtMS, record.QueueWaitMS = new(stay.ReleasedMS), new(stay.ReleasedMS-stay.EnteredMS)
		}
	}
	if d.Engine == nil {
		return record
	}
	record.SchedulerID, record.ReportedOverlapTokens = new(int64(d.Engine.ID)), new(int64(d.OverlapTokens))
	if d.Looked {
		record.SelectedOverlapBlocks, record.BestAvailableOverlapBlocks = new(int64(d.SelectedBlocks)), new(int64(d.BestBlocks))
		record.OverlapRegretBlocks = new(int64(d.BestBlocks - d.SelectedBlocks))
	}
	return record
}
