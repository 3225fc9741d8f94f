package decide

import "github.com/gpuyard/gpuyard/libs/events"

// QueueTime is a request's time in the router's queue, in milliseconds on the caller's clock.
type QueueTime struct {
	// Queued says that the request had to wait, from EnteredMS on.
	Queued    bool
	EnteredMS float64
	// Released says that it then went to an engine, at ReleasedMS.
	Released   bool
	ReleasedMS float64
}

// Record writes the decision as the keys of a routing record. The caller adds the worker, rank and replica.
func (d *Decision) Record(pool string, queue QueueTime) events.RoutingRecord {
	record := events.RoutingRecord{Pool: pool, Outcome: "immediate", QueueWaitMS: new(0.0)}
	if queue.Queued {
		record.Outcome = "queued"
		record.QueueEnteredAtMS = new(queue.EnteredMS)
		record.QueueWaitMS = nil
		if queue.Released {
			record.ReleasedAtMS = new(queue.ReleasedMS)
			record.QueueWaitMS = new(queue.ReleasedMS - queue.EnteredMS)
		}
	}
	if d.Engine == nil {
		return record
	}

	record.SchedulerID = new(int64(d.Engine.ID))
	record.ReportedOverlapTokens = new(int64(d.OverlapTokens))
	if d.UsedCache {
		record.SelectedOverlapBlocks = new(int64(d.SelectedBlocks))
		record.BestAvailableOverlapBlocks = new(int64(d.BestBlocks))
		record.OverlapRegretBlocks = new(int64(d.BestBlocks - d.SelectedBlocks))
	}
	return record
}
