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
	TTFTMeanMS, TTFTP50MS, TTFTP99MS float64
	LatencyMeanMS                    float64
	CacheHitRatio                    float64
}

// Summarize reduces the outcomes of a run, of which there must be at least one.
func Summarize(outcomes []*Outcome) Summary {
	var ttfts []float64
	var ttft, latency, cached, prompt float64
	for _, o := range outcomes {
		ttfts = append(ttfts, (o.FirstToken-o.Arrived).Seconds()*1000)
		ttft += ttfts[len(ttfts)-1]
		latency += (o.Finished - o.Arrived).Seconds() * 1000
		cached += float64(o.CachedTokens)
		prompt += float64(o.PromptTokens)
	}
	slices.Sort(ttfts)
	n := float64(len(ttfts))
	percentile := func(share float64) float64 { return round(ttfts[int(math.Ceil(share*n))-1], 10) }
	return Summary{
		TTFTMeanMS: round(ttft/n, 10), TTFTP50MS: percentile(0.5), TTFTP99MS: percentile(0.99),
		LatencyMeanMS: round(latency/n, 10), CacheHitRatio: round(cached/prompt, 1e4),
	}
}

func round(x, steps float64) float64 { return math.Round(x*steps) / steps }

// WriteRecords writes each outcome as a line of JSON: a routing record, and the request's place in the trace.
func WriteRecords(w io.Writer, outcomes []*Outcome) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for _, o := range outcomes {
		record := o.Decision.Record("agg", decide.Stay{
			Queued: o.Decision.Held != "", Released: true,
			EnteredMS: float64(o.Arrived) / 1e6, ReleasedMS: float64(o.Decision.ReleasedAt) / 1e6,
		})
		record.LogicalWorkerID, record.DPRank, record.PlacementReplicaID = record.SchedulerID, new(int64(0)), new(int64(0))
		if err := encoder.Encode(struct {
			events.RoutingRecord
			RequestIndex int `json:"request_index"`
		}{record, o.Index}); err != nil {
			return err
		}
	}
	return buffered.Flush()
}
