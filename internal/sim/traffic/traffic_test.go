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
	got, err := ReadTrace(strings.NewReader(`{"timestamp":1800000000020,"input_length":600.0,"output_length":0,"hash_ids":[1,2],"other":1}` +
		"\r\n\r" + `{"timestamp":1800000000000,"input_length":"5","output_length":2,"hash_ids":[3]}`))
	require.NoError(t, err)
	assert.Equal(t, []Request{{0, 5, 2, []uint64{3}}, {20, 600, 1, []uint64{1, 2}}}, got)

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
			if trace = append(trace, r); len(trace) == 1000 {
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
	var results []Result
	for i, blocks := range [][]uint64{{1, 2, 3}, {1, 2, 4}} {
		client := Client{URL: server.URL, Unstreamed: i == 0, OnResult: func(r Result) { results = append(results, r) }}
		client.Play(t.Context(), slices.Values([]Request{{InputTokens: 1500, OutputTokens: 3, Blocks: blocks}}))
		require.NoError(t, results[i].Err)
	}
	assert.Equal(t, []int{1500, 0, 1024}, []int{results[0].PromptTokens, results[0].CachedTokens, results[1].CachedTokens})
	assert.True(t, results[0].TTFT == 0 && results[1].TTFT > 0 && results[1].TTFT <= results[1].Latency)
}
