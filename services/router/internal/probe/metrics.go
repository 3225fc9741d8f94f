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

// Metrics is what the router takes from a worker's /metrics.
type Metrics struct {
	// Loads has an entry for each rank.
	Loads []decide.Load
	// CacheTokens is one rank's cache size, or 0 if it is not given.
	CacheTokens int
	// Started changes, and PromptTokens falls, when the server restarts.
	Started, PromptTokens float64
}

// The series that are read. Of each list, the first that a page has is used.
var (
	waitingSeries = []string{"vllm:num_requests_waiting", "sglang:num_queue_reqs"}
	runningSeries = []string{"vllm:num_requests_running", "sglang:num_running_reqs"}
	usedSeries    = []string{"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"}
	promptSeries  = []string{"vllm:prompt_tokens_total", "sglang:prompt_tokens_total"}
	wantedSeries  = slices.Concat(waitingSeries, runningSeries, usedSeries, promptSeries, []string{
		"vllm:cache_config_info", "sglang:page_size", "sglang:num_pages", "sglang:max_total_num_tokens", "process_start_time_seconds",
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
	m := Metrics{Loads: make([]decide.Load, ranks), CacheTokens: f.cacheTokens(), Started: f.first("process_start_time_seconds")}
	f.eachRank(m.Loads, waitingSeries, func(l *decide.Load, v float64) { l.Waiting += int(min(v, 1e6)) })
	f.eachRank(m.Loads, runningSeries, func(l *decide.Load, v float64) { l.Running += int(min(v, 1e6)) })
	f.eachRank(m.Loads, usedSeries, func(l *decide.Load, v float64) { l.CacheUsed = max(l.CacheUsed, min(v, 1)) })
	for _, s := range f.series(promptSeries...) {
		m.PromptTokens += value(s)
	}
	return m, nil
}

// wantedLines spares the parser the histograms, which are most of a page.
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

func (f families) series(names ...string) []*dto.Metric {
	for _, name := range names {
		if family := f[name]; family != nil {
			return family.Metric
		}
	}
	return nil
}

func (f families) first(name string) float64 {
	if series := f.series(name); len(series) > 0 {
		return value(series[0])
	}
	return 0
}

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
		if n, err := strconv.Atoi(strings.TrimSpace(pair.GetValue())); err == nil && slices.Contains(names, pair.GetName()) {
			return n
		}
	}
	return 0
}

// value gives 0 for NaN and for what is negative.
func value(s *dto.Metric) float64 {
	if v := s.GetUntyped().GetValue(); v > 0 {
		return v
	}
	return 0
}
