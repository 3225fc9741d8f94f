package workers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func load(t *testing.T, text string) (*Source, error) {
	s := &Source{File: filepath.Join(t.TempDir(), "router.yaml"), Defaults: Spec{APIKey: "shared"}}
	require.NoError(t, os.WriteFile(s.File, []byte(text), 0o600))
	return s, s.Reload()
}

func TestReadsAFile(t *testing.T) {
	t.Setenv("ENGINE_KEY", "own\n")
	s, err := load(t, "\xef\xbb\xbfworkers:\r\n  - gpu-1:8000\r\n  - {url: 'https://gpu-2/llm/v1/', pool: Decode, api_key_env: ENGINE_KEY, dp_ranks: 2, kv_events: 5557, kv_replay: 'tcp://*:6000'}\r\n")
	require.NoError(t, err)
	list, err := s.List(t.Context())
	require.NoError(t, err)
	require.Len(t, list, 2)
	a, b := list[0], list[1]
	assert.Equal(t, []string{"http://gpu-1:8000", "agg", "shared"}, []string{a.Name, a.Pool, a.APIKey})
	assert.Equal(t, []string{"https://gpu-2/llm", "gpu-2:443", "own", "tcp://gpu-2:5558", "tcp://gpu-2:6001"},
		[]string{b.Name, b.Address, b.APIKey, b.Endpoint(b.KVEvents, 1), b.Endpoint(b.KVReplay, 1)})
}

func TestWorkersShareKeysAndEmptyOnesKeepTheirDefaults(t *testing.T) {
	source, err := load(t, `
workers:
  - &first
    url: a
    name:
    dp_ranks: 2
    api_key:
      //own
  -
  - {<<: *first, url: b, dp_ranks: "4"}
`)
	require.NoError(t, err)
	list, err := source.List(t.Context())
	require.NoError(t, err)

	require.Len(t, list, 2)
	assert.Equal(t, Spec{URL: "a", Name: "http://a", Pool: PoolAgg, Ranks: 2, APIKey: "//own"}, list[0].Spec)
	assert.Equal(t, Spec{URL: "b", Name: "http://b", Pool: PoolAgg, Ranks: 4, APIKey: "//own"}, list[1].Spec)
}

func TestBadFilesNameTheCauseAndNoSecret(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                              `no "workers" list`,
		"worker: []":                                    `line 1: "worker" is no key of a router configuration: did you mean workers?`,
		"workers: [{url: a, apikey: hunter2}]":          "did you mean api_key?",
		"workers: [{url: a, dp_ranks: hunter2}]":        "line 1",
		"workers: ['http://me:hunter2@a']":              "no user, password",
		"workers: ['ftp://a']":                          "not of the form",
		"workers: ['a:99999']":                          "port",
		"workers: [a, 'http://a/']":                     "twice",
		"workers: [{url: a, pool: both}]":               "agg, prefill or decode",
		"workers: [{url: a, gpus: [0]}]":                "gpu_id",
		"workers: [{url: a, kv_events: 'ipc://x'}]":     "tcp://host:port",
		"workers: [{url: a, api_key: \"hunter2\\nb\"}]": "one line",
		"workers: [a]\n---\nworkers: [b]":               "several YAML documents",
		"workers:":                                      `no "workers" list`,
		"workers: [{url: a, api_key:hunter2}]":          "a colon and a space",
		"workers:\n- a\n- {url: b, dp_ranks: 999}":      "router.yaml: line 3: worker http://b: dp_ranks must be",
	} {
		_, err := load(t, text)
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDNSNameStandsForEachAddress(t *testing.T) {
	addresses, failure := []string{"10.0.0.2", "10.0.0.1", "fd00::1"}, error(nil)
	s := &Source{Fixed: []Spec{{URL: "dns+https://vllm:8000"}}, Lookup: func(context.Context, string) ([]string, error) { return addresses, failure }}
	require.NoError(t, s.Reload())
	first, err := s.List(t.Context())
	require.NoError(t, err)
	require.Len(t, first, 2)
	assert.Equal(t, []string{"https://10.0.0.1:8000", "10.0.0.1:8000", "vllm:8000"}, []string{first[0].Name, first[0].Address, first[0].Base.Host})

	addresses, failure = nil, errors.New("timeout")
	kept, err := s.List(t.Context())
	assert.ErrorContains(t, err, "keeps its 2 workers")
	assert.Equal(t, first, kept)

	addresses, failure = []string{"10.0.0.2"}, nil
	fewer, _ := s.List(t.Context())
	assert.Equal(t, first[1:], fewer)
}
