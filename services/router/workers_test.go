package router_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/gpuyard/gpuyard/internal/sim/engine"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router"
)

var longText = strings.Repeat("a long shared document ", 400)

func TestLearnsPrefixesAndKeepsSaltsAndAdaptersApart(t *testing.T) {
	t.Parallel()
	fakes := []*fake{newFake(t, answerOK), newFake(t, answerOK), newFake(t, answerOK)}
	for _, f := range fakes {
		f.models.Store(`{"id":"m"},{"id":"lora","parent":"m"}`)
	}
	r := startRecorded(t, router.Config{Workers: workersAt(fakes...)})
	route := func(body string) *events.Routing { r.call(chatPath, body); return r.record() }
	first := route(chat(longText))
	assert.Zero(t, *first.BestAvailableOverlapBlocks)
	for turn := range 5 {
		again := route(chat(longText + fmt.Sprint("turn ", turn)))
		assert.Equal(t, *first.Worker, *again.Worker)
		assert.Greater(t, *again.ReportedOverlapTokens, int64(2000))
		assert.Len(t, again.Candidates, 3)
	}
	assert.Zero(t, *route(chat(longText, `"cache_salt":"tenant-a",`)).BestAvailableOverlapBlocks)
	assert.Zero(t, *route(strings.Replace(chat(longText), `"m"`, `"lora"`, 1)).BestAvailableOverlapBlocks)
}

func TestEjectedWorkerReturnsWithNoCreditForItsCache(t *testing.T) {
	t.Parallel()
	worker := newFake(t, answerOK)
	r := startRecorded(t, router.Config{Workers: workersAt(worker)})
	r.call(chatPath, chat(longText))
	r.record()

	worker.sick.Store(true)
	r.awaitUp(0)
	assert.Equal(t, 503, r.call(chatPath, chat(longText)).status)
	assert.Equal(t, []string{worker.URL + ": its health check fails: /health answered 503"}, r.record().ExcludedWorkers)
	assert.Error(t, r.ops.Ready(t.Context()))

	worker.sick.Store(false)
	r.awaitUp(1)
	assert.Equal(t, 200, r.call(chatPath, chat(longText)).status)
	assert.Zero(t, *r.record().ReportedOverlapTokens)
}

func TestRestartBetweenHealthChecksEmptiesTheCache(t *testing.T) {
	t.Parallel()
	worker := newFake(t, answerOK)
	page := "vllm:num_requests_running 5\nprocess_start_time_seconds %d\n"
	worker.metrics.Store(fmt.Sprintf(page, 100))
	r := startRecorded(t, router.Config{Workers: workersAt(worker)})
	require.Eventually(t, func() bool { // the load that other routers send has been read
		r.call(chatPath, chat(longText))
		return r.record().Candidates[0].Requests >= 4
	}, testkit.Patience, 10*time.Millisecond)
	assert.Positive(t, r.metric("index_blocks"))
	worker.metrics.Store(fmt.Sprintf(page, 200))
	r.awaitMetric("index_blocks", 0)
}

func TestWorkerThatFailsFastDoesNotDrawTheTraffic(t *testing.T) {
	t.Parallel()
	bad := newFake(t, answer(500, "{}"))
	r := start(t, router.Config{Workers: workersAt(bad, newFake(t, answerOK))})
	r.awaitUp(2)
	for range 60 {
		require.Equal(t, 200, r.call(chatPath, chat("hi")).status)
	}
	assert.Less(t, len(bad.requests()), 12)
}

func TestConfigFileIsReloaded(t *testing.T) {
	t.Parallel()
	first, second := newFake(t, answer(200, "first")), newFake(t, answer(200, "second"))
	path := configFile(t, "workers: [%q]", first.URL)
	r := start(t, router.Config{ConfigFile: path})
	replaceFile(t, path, "workers: [")
	r.awaitLog("cannot update the workers") // logged after the reload has been applied
	require.EqualValues(t, 1, r.metric("worker_up"))
	assert.Equal(t, "first", r.call(chatPath, chat("hi")).body)
	replaceFile(t, path, fmt.Sprintf("workers:\n  - url: %s/v1/\n", second.URL))
	require.Eventually(t, func() bool { return r.try(t.Context(), chatPath, chat("hi")).body == "second" }, testkit.Patience, 10*time.Millisecond)
	r.awaitUp(1)
}

func TestWorkersKeyGoesWithProbesAndRequests(t *testing.T) {
	t.Parallel()
	inner := newFake(t, answerOK)
	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer engine-key" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.mux.ServeHTTP(w, r)
	}))
	t.Cleanup(locked.Close)
	r := startRecorded(t, router.Config{ConfigFile: configFile(t,
		"workers: [{url: %[1]q, name: right, api_key: engine-key}, {url: %[1]q, name: wrong, api_key: stale-key}]", locked.URL)})
	require.Eventually(t, func() bool {
		assert.Equal(t, 200, r.call(chatPath, `{}`, "Authorization", "Bearer the-client's").status)
		return strings.Contains(fmt.Sprint(r.record().ExcludedWorkers), "wrong: its health check fails: it refuses the API key")
	}, testkit.Patience, 10*time.Millisecond)
	assert.Contains(t, r.call("/v1/models", "").body, `"m"`)
}

func TestDataParallelRanks(t *testing.T) {
	t.Parallel()
	worker := newFake(t, answerOK)
	worker.models.Store(`{"id":"m","owned_by":"sglang"}`)
	r := startRecorded(t, router.Config{Workers: []router.Worker{{URL: worker.URL, Ranks: 3}}, Policy: "round-robin"})
	for rank := range 3 {
		r.call(chatPath, chat("hi"))
		record, sent := r.record(), worker.requests()[rank]
		assert.Equal(t, []int64{0, int64(rank), int64(rank)}, []int64{*record.LogicalWorkerID, *record.DPRank, *record.SchedulerID})
		assert.Equal(t, fmt.Sprint(rank), sent.Header.Get("X-data-parallel-rank"))
		assert.Equal(t, fmt.Sprint(rank), gjson.Get(sent.body, "data_parallel_rank").Raw)
	}
}

func TestPrefillHandsOverToDecode(t *testing.T) {
	t.Parallel()
	const handle = `{"do_remote_prefill":true,"remote_block_ids":[4,5]}`
	prefill := newFake(t, answer(200, `{"kv_transfer_params":`+handle+`,"usage":{"prompt_tokens":5}}`))
	decode := newFake(t, func(w http.ResponseWriter, _ *http.Request) { sendEvent(w, `{"text":"a"}`) })
	r := startRecorded(t, router.Config{Workers: []router.Worker{{URL: prefill.URL, Pool: "prefill"}, {URL: decode.URL, Pool: "decode"}}})
	body := chat("hi", streamed, `"stream_options":{},"max_completion_tokens":50,"min_tokens":9,"odd":1.0,`)
	assert.Equal(t, "data: {\"text\":\"a\"}\n\n", r.call(chatPath, body).body)

	sent := prefill.requests()[0].body
	assert.Equal(t, `[false,1,1,true,1.0]`, gjson.Get(sent, "[stream,max_tokens,max_completion_tokens,kv_transfer_params.do_remote_decode,odd,stream_options,min_tokens]").Raw)
	assert.Equal(t, strings.TrimSuffix(body, "}")+`,"kv_transfer_params":`+handle+"}", decode.requests()[0].body)
	first, second := r.record(), r.record()
	assert.Equal(t, []string{"prefill", "done", "decode", "done"}, []string{first.Pool, first.Status, second.Pool, second.Status})
	assert.True(t, first.RequestUID == second.RequestUID && first.TimeUnixUS == second.TimeUnixUS && first.ID != second.ID)

	prefill.kill()
	assert.Equal(t, 200, r.call(chatPath, body).status)
	assert.Equal(t, body, decode.requests()[1].body, "with no prefill worker, the decode worker does it all")
}

func TestSimulatedEngineGivesSimulatedRecords(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(engine.NewServer(engine.ServerConfig{Model: "m", Speed: 50}))
	t.Cleanup(server.Close)
	r := startRecorded(t, router.Config{Workers: []router.Worker{{URL: server.URL}}})
	assert.Contains(t, gjson.Get(r.call(chatPath, chat(longText)).body, "choices.0.message.content").Str, "simulated")
	r.call(chatPath, chat(longText))
	r.call(chatPath, `{"model":"other"}`)
	cold, warm, refused := r.record(), r.record(), r.record()
	assert.True(t, cold.Simulated && warm.Simulated && refused.Simulated)
	assert.Equal(t, []int64{0, *warm.PromptTokens - 1}, []int64{*cold.CachedTokens, *warm.CachedTokens})
}

func TestKVEventsSteerRequestsThatTheRouterNeverSaw(t *testing.T) {
	t.Parallel()
	tokens := make([]int, 4096)
	for i := range tokens {
		tokens[i] = i
	}
	cold, warm := newFake(t, answerOK), newFake(t, answerOK)
	warm.mux.HandleFunc("POST /tokenize", answer(200, `{"tokens":`+strings.ReplaceAll(fmt.Sprint(tokens), " ", ",")+`}`))
	publisher := zmq4.NewPub(t.Context())
	defer publisher.Close()
	require.NoError(t, publisher.Listen("tcp://127.0.0.1:0"))
	publish := func(sequence uint64, event ...any) {
		payload, err := msgpack.Marshal([]any{1.5, []any{event}})
		require.NoError(t, err)
		require.NoError(t, publisher.SendMulti(zmq4.NewMsgFrom([]byte("kv"), binary.BigEndian.AppendUint64(nil, sequence), payload)))
	}
	r := startRecorded(t, router.Config{Workers: []router.Worker{{URL: cold.URL}, {URL: warm.URL, KVEventsPort: publisher.Addr().(*net.TCPAddr).Port}}})
	require.Eventually(t, func() bool { // a subscriber misses what is sent before it has joined
		publish(0, "BlockStored", []int{1, 2}, nil, tokens, 2048, nil, "GPU")
		return r.metric("index_blocks") == 256
	}, testkit.Patience, 20*time.Millisecond)
	publish(1, "BlockRemoved", []int{2}, "GPU")
	r.awaitMetric("index_blocks", 128)

	r.call(chatPath, chat("any text"))
	record := r.record()
	assert.Equal(t, warm.URL, *record.Worker)
	assert.EqualValues(t, 2048, *record.ReportedOverlapTokens)
	r.awaitMetric("index_blocks", 128) // only the engine's word counts
}

func TestHardwareFaultTakesADiscoveredWorkerOut(t *testing.T) {
	t.Parallel()
	watched, other := newFake(t, answerOK), newFake(t, answerOK)
	b, source := testkit.Bus(t), events.NewSource("producer/test")
	r := start(t, router.Config{Bus: b, Workers: workersAt(watched, other), Policy: "round-robin"})
	node, err := os.Hostname()
	require.NoError(t, err)
	gpu, workload := node+"/GPU-1", "process:me/vllm"
	measure := func() {
		require.NoError(t, b.Publish(t.Context(), &events.Measurement{
			Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: node,
			Devices:   []events.Device{{Vendor: "nvidia", DeviceIdentifier: "GPU-1", GPUID: gpu, Health: new(events.HealthOK), IntervalMS: new(int64(60_000))}},
			Processes: []events.Process{{Vendor: "nvidia", DeviceIdentifier: "GPU-1", GPUID: gpu, ProcessID: 1, Workload: &workload}},
			Workloads: []events.Workload{{Workload: workload, Listens: []string{watched.Listener.Addr().String()}}},
		}))
	}
	measure()
	require.Eventually(t, func() bool {
		r.call(chatPath, chat("hi"))
		record := r.record()
		return *record.Worker == watched.URL && assert.ObjectsAreEqual([]string{gpu}, record.GPUIDs)
	}, testkit.Patience, 10*time.Millisecond)

	require.NoError(t, b.Publish(t.Context(), &events.Fault{
		Envelope: source.Next(events.TypeFault, time.Now()), Node: node, GPUID: &gpu, Kind: events.FaultXID, Class: events.ClassHardware, Code: new(int64(79)),
	}))
	r.awaitUp(1)
	for range 3 {
		r.call(chatPath, chat("hi"))
		record := r.record()
		assert.Equal(t, other.URL, *record.Worker)
		assert.Equal(t, []string{watched.URL + ": GPU " + gpu + " is faulty (XID 79)"}, record.ExcludedWorkers)
	}
}
