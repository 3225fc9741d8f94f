package replay

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
)

// Summary is one policy's result on one trace. Times run from a request's arrival.
type Summary struct {
	TTFTMeanMS    float64
	TTFTP50MS     float64
	TTFTP99MS     float64
	LatencyMeanMS float64
	CacheHitRatio float64
}

// Summarize reduces the outcomes of a run, of which there must be at least one.
func Summarize(outcomes []*Outcome) Summary {
	var ttfts []float64
	var ttftSum, latencySum, cachedTokens, promptTokens float64
	for _, o := range outcomes {
		ttft := (o.FirstToken - o.Arrived).Seconds() * 1000
		ttfts = append(ttfts, ttft)
		ttftSum += ttft
		latencySum += (o.Finished - o.Arrived).Seconds() * 1000
		cachedTokens += float64(o.CachedTokens)
		promptTokens += float64(o.PromptTokens)
	}

	slices.Sort(ttfts)
	n := float64(len(ttfts))
	percentile := func(share float64) float64 { return ttfts[int(math.Ceil(share*n))-1] }

	return Summary{
		TTFTMeanMS:    round(ttftSum/n, 10),
		TTFTP50MS:     round(percentile(0.5), 10),
		TTFTP99MS:     round(percentile(0.99), 10),
		LatencyMeanMS: round(latencySum/n, 10),
		CacheHitRatio: round(cachedTokens/promptTokens, 1e4),
	}
}

// round rounds x to the nearest multiple of 1/steps.
func round(x, steps float64) float64 { return math.Round(x*steps) / steps }

// recordLine is a routing record, and the request's place in the trace.
type recordLine struct {
	events.RoutingRecord
	RequestIndex int `json:"request_index"`
}

// WriteRecords writes each outcome as a line of JSON.
func WriteRecords(w io.Writer, outcomes []*Outcome) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)

	for _, o := range outcomes {
		record := o.Decision.Record("agg", decide.QueueTime{
			Queued:     o.Decision.Held != "",
			EnteredMS:  float64(o.Arrived) / 1e6,
			Released:   true,
			ReleasedMS: float64(o.Decision.ReleasedAt) / 1e6,
		})

		// A replay has one router, and one rank on each worker.
		record.LogicalWorkerID = record.SchedulerID
		record.DPRank = new(int64(0))
		record.PlacementReplicaID = new(int64(0))

		if err := encoder.Encode(recordLine{RoutingRecord: record, RequestIndex: o.Index}); err != nil {
			return err
		}
	}
	return buffered.Flush()
}
