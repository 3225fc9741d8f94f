package probe

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
)

// maxRequestCount caps a count of requests from a worker, so that a wild value cannot overflow an int.
const maxRequestCount = 1e6

// Metrics is what the router takes from a worker's /metrics.
type Metrics struct {
	// Loads has an entry for each rank.
	Loads []decide.Load
	// CacheTokens is one rank's cache size, or 0 if it is not given.
	CacheTokens int
	// Started is the start time of the server's process, so it changes on a restart.
	Started float64
	// PromptTokens counts the tokens of all prompts so far, so it falls on a restart.
	PromptTokens float64
}

// The series that are read. Of each list, the first that a page has is used.
var (
	waitingSeries = []string{"vllm:num_requests_waiting", "sglang:num_queue_reqs"}
	runningSeries = []string{"vllm:num_requests_running", "sglang:num_running_reqs"}
	usedSeries    = []string{"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"}
	promptSeries  = []string{"vllm:prompt_tokens_total", "sglang:prompt_tokens_total"}
	wantedSeries  = slices.Concat(waitingSeries, runningSeries, usedSeries, promptSeries, []string{
		"vllm:cache_config_info",
		"sglang:page_size",
		"sglang:num_pages",
		"sglang:max_total_num_tokens",
		"process_start_time_seconds",
	})
)

// Scrape reads the worker's load.
func (c *Client) Scrape(ctx context.Context) (Metrics, error) {
	page, _, err := c.fetch(ctx, Call{Method: http.MethodGet, Path: "/metrics"})
	if err != nil {
		return Metrics{}, err
	}
	return ParseMetrics(page, c.worker.Ranks)
}

// families is a parsed page of metrics, by name.
type families map[string]*dto.MetricFamily

// ParseMetrics reads a page in Prometheus's text format. With one rank, the engines behind the page add up.
func ParseMetrics(page []byte, ranks int) (Metrics, error) {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	parsed, err := parser.TextToMetricFamilies(wantedLines(page))
	if err != nil {
		return Metrics{}, err
	}
	f := families(parsed)
	if len(f.series(runningSeries...)) == 0 {
		return Metrics{}, errors.New("/metrics has no count of running requests from vLLM or SGLang")
	}

	m := Metrics{
		Loads:       make([]decide.Load, ranks),
		CacheTokens: f.cacheTokens(),
		Started:     f.first("process_start_time_seconds"),
	}

	f.eachRank(m.Loads, waitingSeries, func(load *decide.Load, count float64) {
		load.Waiting += int(min(count, maxRequestCount))
	})
	f.eachRank(m.Loads, runningSeries, func(load *decide.Load, count float64) {
		load.Running += int(min(count, maxRequestCount))
	})
	f.eachRank(m.Loads, usedSeries, func(load *decide.Load, share float64) {
		load.CacheUsed = max(load.CacheUsed, min(share, 1))
	})

	for _, s := range f.series(promptSeries...) {
		m.PromptTokens += value(s)
	}
	return m, nil
}

// wantedLines keeps the lines of wantedSeries, so that the parser skips the histograms, which are most of a page.
func wantedLines(page []byte) *bytes.Buffer {
	var kept bytes.Buffer
	for line := range bytes.Lines(page) {
		if end := bytes.IndexAny(line, "{ "); end > 0 && slices.Contains(wantedSeries, string(line[:end])) {
			kept.Write(bytes.TrimSpace(line))
			kept.WriteByte('\n')
		}
	}
	return &kept
}

// series returns the series of the first name that the page has.
func (f families) series(names ...string) []*dto.Metric {
	for _, name := range names {
		if found := f[name]; found != nil {
			return found.Metric
		}
	}
	return nil
}

// first is the value of a name's first series, or 0.
func (f families) first(name string) float64 {
	if series := f.series(name); len(series) > 0 {
		return value(series[0])
	}
	return 0
}

// eachRank calls add with the value of each series, and the load of the rank that it belongs to.
func (f families) eachRank(loads []decide.Load, names []string, add func(*decide.Load, float64)) {
	for _, s := range f.series(names...) {
		rank := 0
		if len(loads) > 1 {
			rank = label(s, "engine", "dp_rank")
		}
		if rank >= 0 && rank < len(loads) {
			add(&loads[rank], value(s))
		}
	}
}

// cacheTokens is one rank's cache size, which SGLang gives in two ways and vLLM in labels.
func (f families) cacheTokens() int {
	tokens := max(f.first("sglang:page_size")*f.first("sglang:num_pages"), f.first("sglang:max_total_num_tokens"))
	if info := f.series("vllm:cache_config_info"); len(info) > 0 {
		tokens = float64(label(info[0], "block_size")) * float64(label(info[0], "num_gpu_blocks"))
	}
	return int(min(max(tokens, 0), math.MaxInt32))
}

// label reads the first of the named labels that is a number, or gives 0.
func label(s *dto.Metric, names ...string) int {
	for _, pair := range s.Label {
		if !slices.Contains(names, pair.GetName()) {
			continue
		}
		if n, err := strconv.Atoi(strings.TrimSpace(pair.GetValue())); err == nil {
			return n
		}
	}
	return 0
}

// value is the value of a series, or 0 if that is NaN or negative.
func value(s *dto.Metric) float64 {
	if v := s.GetUntyped().GetValue(); v > 0 {
		return v
	}
	return 0
}
