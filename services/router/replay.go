package router

import (
	"errors"
	"fmt"
	"io"

	"github.com/gpuyard/gpuyard/internal/sim/traffic"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/replay"
)

const (
	maxReplayWorkers = 1024
	minReplaySpeed   = 0.01
	maxReplaySpeed   = 1e6
)

// ReplayConfig describes a replay. Every field but BlockTokens, Seed and Records is required.
type ReplayConfig struct {
	// Policy is one of Policies, or "default".
	Policy string
	// Workers is the number of simulated engines.
	Workers int
	// CacheBlocks is the size of each engine's cache, in blocks of 512 tokens.
	CacheBlocks int
	// BlockTokens is the size of the blocks that the trace names, which must divide 512. The default is 512.
	BlockTokens int
	// Speed divides the trace's timestamps.
	Speed float64
	// Seed breaks ties.
	Seed uint64
	// Records, if set, gets a JSON line for each request, in order of dispatch.
	Records io.Writer
}

// ReplayResult sums up a replay. Times run from arrival, so they include the router's queue.
type ReplayResult struct {
	// TTFTMeanMS, TTFTP50MS and TTFTP99MS describe the time to the first token.
	TTFTMeanMS float64
	TTFTP50MS  float64
	TTFTP99MS  float64
	// LatencyMeanMS is the mean time to the last token.
	LatencyMeanMS float64
	// CacheHitRatio is the share of prompt tokens that were found cached.
	CacheHitRatio float64
}

// Check validates the settings.
func (c ReplayConfig) Check() error {
	switch {
	case c.Workers < 1 || c.Workers > maxReplayWorkers:
		return fmt.Errorf("--workers must be from 1 to %d", maxReplayWorkers)
	case c.CacheBlocks < 1:
		return errors.New("--cache-blocks must be at least 1")
	case !(c.Speed >= minReplaySpeed && c.Speed <= maxReplaySpeed): // in this form, it also refuses NaN
		return fmt.Errorf("--speed must be from %v to %.0f", minReplaySpeed, maxReplaySpeed)
	}
	_, err := decide.PolicyNamed(c.Policy)
	return err
}

// Replay runs a trace, in virtual time, through simulated engines and the code that places live requests.
func Replay(trace []traffic.Request, c ReplayConfig) (ReplayResult, error) {
	if err := c.Check(); err != nil {
		return ReplayResult{}, err
	}
	if len(trace) == 0 {
		return ReplayResult{}, errors.New("the trace has no requests")
	}

	policy, _ := decide.PolicyNamed(c.Policy) // Check has passed it
	outcomes, err := replay.Run(trace, policy, replay.Fleet{
		Workers:     c.Workers,
		CacheBlocks: c.CacheBlocks,
		BlockTokens: c.BlockTokens,
		Speed:       c.Speed,
		Seed:        c.Seed,
	})
	if err != nil {
		return ReplayResult{}, err
	}

	if c.Records != nil {
		err = replay.WriteRecords(c.Records, outcomes)
	}
	return ReplayResult(replay.Summarize(outcomes)), err
}
