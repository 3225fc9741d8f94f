package traffic

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/sim/engine"
)

func TestReadTrace(t *testing.T) {
	const (
		later   = `{"timestamp":1800000000020,"input_length":600.0,"output_length":0,"hash_ids":[1,2],"other":1}`
		earlier = `{"timestamp":1800000000000,"input_length":"5","output_length":2,"hash_ids":[3]}`
	)
	got, err := ReadTrace(strings.NewReader(later + "\r\n\r" + earlier))
	require.NoError(t, err)
	assert.Equal(t, []Request{
		{TimestampMS: 0, InputTokens: 5, OutputTokens: 2, Blocks: []uint64{3}},
		{TimestampMS: 20, InputTokens: 600, OutputTokens: 1, Blocks: []uint64{1, 2}},
	}, got)

	for text, cause := range map[string]string{
		"[{}]":                     "jq -c",
		"\n":                       "no requests",
		"\ntime,length":            "line 2",
		`{"input_length":1}`:       "timestamp",
		`{"timestamp":0}`:          "input_length",
		strings.Repeat("x", 2<<20): "at most 1 MiB",
		`{"timestamp":0,"input_length":1,"hash_ids":[1]}`:                      "output_length",
		`{"timestamp":0,"input_length":32,"output_length":1,"hash_ids":[1,2]}`: "one for each 512",
	} {
		_, err := ReadTrace(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestGenerateFollowsItsSeed(t *testing.T) {
	first := func(seed uint64) (trace []Request) {
		for r := range Generate(seed, 10) {
			trace = append(trace, r)
			if len(trace) == 1000 {
				break
			}
		}
		return trace
	}

	assert.Equal(t, first(1), first(1))
	assert.NotEqual(t, first(1), first(2))
	assert.InEpsilon(t, 100_000, first(1)[999].TimestampMS, 0.15)
}

func TestEqualBlocksHitTheEnginesCache(t *testing.T) {
	server := httptest.NewServer(engine.NewServer(engine.ServerConfig{Speed: 20}))
	defer server.Close()

	play := func(unstreamed bool, blocks ...uint64) (result Result) {
		client := Client{URL: server.URL, Unstreamed: unstreamed, OnResult: func(r Result) { result = r }}
		client.Play(t.Context(), slices.Values([]Request{{InputTokens: 1500, OutputTokens: 3, Blocks: blocks}}))
		require.NoError(t, result.Err)
		return result
	}

	cold := play(true, 1, 2, 3)
	assert.Equal(t, 1500, cold.PromptTokens)
	assert.Zero(t, cold.CachedTokens)
	assert.Zero(t, cold.TTFT)

	warm := play(false, 1, 2, 4)
	assert.Equal(t, 1024, warm.CachedTokens)
	assert.Positive(t, warm.TTFT)
	assert.LessOrEqual(t, warm.TTFT, warm.Latency)
}
