// Package router_test runs the router as its users do, and measures it.
package router_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/sim/engine"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// serve runs a server until the test ends, and then stops it without waiting for its open requests.
func serve(t testing.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		_ = server.Config.Close()
		server.Close()
	})
	return server
}

// startRouter runs the binary, and returns a client that never retries.
func startRouter(t *testing.T, args ...string) (*testkit.Process, openai.Client) {
	address := testkit.FreeAddress(t)
	process := testkit.Start(t, append([]string{"GPUYARD_TOKEN=sesame", "router", "--listen", address}, args...)...)
	client := openai.NewClient(
		option.WithBaseURL("http://"+address+"/v1"),
		option.WithAPIKey("sesame"),
		option.WithMaxRetries(0),
	)

	testkit.Await(t, func() error {
		_, err := client.Models.Get(t.Context(), "demo")
		return err
	})
	return process, client
}

func chat(text string, tokens int64) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model:     "demo",
		Messages:  []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)},
		MaxTokens: openai.Int(tokens),
	}
}

func TestOfficialClientWorksThroughARouterWithNoNATS(t *testing.T) {
	t.Parallel()
	process, client := startRouter(t, "--worker", serve(t, engine.NewServer(engine.ServerConfig{})).URL)
	ctx := t.Context()

	models, err := client.Models.List(ctx)
	require.NoError(t, err)
	assert.Equal(t, "demo", models.Data[0].ID)

	whole, err := client.Chat.Completions.New(ctx, chat("hello", 4))
	require.NoError(t, err)
	assert.Equal(t, "This answer is simulated, ", whole.Choices[0].Message.Content)

	completion, err := client.Completions.New(ctx, openai.CompletionNewParams{
		Model:  "demo",
		Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("hello")},
	})
	require.NoError(t, err)
	assert.Contains(t, completion.Choices[0].Text, "simulated")

	embedding, err := client.Embeddings.New(ctx, openai.EmbeddingNewParams{
		Model: "demo",
		Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("hello")},
	})
	require.NoError(t, err)
	assert.NotEmpty(t, embedding.Data[0].Embedding)

	response, err := client.Responses.New(ctx, responses.ResponseNewParams{
		Model: "demo",
		Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("hello")},
	})
	require.NoError(t, err)
	assert.Contains(t, response.OutputText(), "simulated")

	_, err = client.Chat.Completions.New(ctx, chat("hello", 1), option.WithAPIKey("wrong"))
	refusal, ok := errors.AsType[*openai.Error](err)
	require.True(t, ok, err)
	assert.Equal(t, "invalid_api_key", refusal.Code)

	// SIGTERM in the middle of a stream lets it finish.
	stream := client.Chat.Completions.NewStreaming(ctx, chat("hello", 60))
	var streamed openai.ChatCompletionAccumulator
	for first := true; stream.Next(); first = false {
		streamed.AddChunk(stream.Current())
		if first {
			process.Signal(syscall.SIGTERM)
		}
	}
	require.NoError(t, stream.Err())
	assert.Len(t, strings.Fields(streamed.Choices[0].Message.Content), 60)
	assert.Zero(t, process.Wait())
	assert.NotContains(t, process.Stderr(), "sesame")
}

func TestKillingAWorkerFailsOnlyTheStreamsBegunThere(t *testing.T) {
	t.Parallel()
	const (
		clients = 24
		begun   = 3
	)
	healthy := engine.NewServer(engine.ServerConfig{Speed: 4})

	// The doomed worker begins a few streams, and leaves every other request unanswered.
	begunStreams := make(chan struct{}, begun)
	stuck := make(chan struct{}, clients)
	doomed := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			healthy.ServeHTTP(w, r)
			return
		}

		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), `"stream"`) {
			w.Header().Set("Content-Type", "text/event-stream")
			select {
			case begunStreams <- struct{}{}:
				fmt.Fprint(w, "data: {\"id\":\"doomed\"}\n\n")
			default:
			}
			_ = http.NewResponseController(w).Flush()
		}

		stuck <- struct{}{}
		<-r.Context().Done()
	}))

	process, client := startRouter(t,
		"--worker", doomed.URL, "--worker", serve(t, healthy).URL, "--policy", "round-robin")
	process.AwaitText("worker=" + doomed.URL)

	// Half of the clients stream. Each goes on until three of its requests have ended after the kill.
	killed := make(chan struct{})
	sawToken := make(chan struct{}, clients)
	failures := make(chan error, 1000)
	var load sync.WaitGroup
	for i := range clients {
		load.Go(func() {
			for after := 0; after < 3; {
				if err := ask(t.Context(), client, i%2 == 0, sawToken); err != nil {
					failures <- err
				}
				select {
				case <-killed:
					after++
				default:
				}
			}
		})
	}

	// The worker is killed once most clients are stuck on it, and its streams have reached theirs.
	for range clients - 4 {
		testkit.Receive(t, stuck)
	}
	for range begun {
		testkit.Receive(t, sawToken)
	}
	require.NoError(t, doomed.Config.Close())
	close(killed)
	load.Wait()

	require.Len(t, failures, begun)
	for range begun {
		assert.ErrorContains(t, <-failures, "begun on the doomed worker")
	}
}

// ask sends one chat request, and signals on sawToken if the doomed worker has begun to answer it.
func ask(ctx context.Context, client openai.Client, streamed bool, sawToken chan<- struct{}) error {
	if !streamed {
		_, err := client.Chat.Completions.New(ctx, chat("hello", 5))
		return err
	}

	stream := client.Chat.Completions.NewStreaming(ctx, chat("hello", 5))
	defer stream.Close()
	doomed := false
	for stream.Next() {
		doomed = stream.Current().ID == "doomed"
		if doomed {
			sawToken <- struct{}{}
		}
	}

	if doomed && stream.Err() != nil {
		return fmt.Errorf("begun on the doomed worker: %w", stream.Err())
	}
	return stream.Err()
}

func TestRequestReachesSQLAndIsExplained(t *testing.T) {
	t.Parallel()
	move := &events.Migration{
		Envelope:    events.NewSource("test").Next(events.TypeMigration, time.Now()),
		MigrationID: "move-1",
		Step:        events.StepProposed,
	}
	natsURL := testkit.NATS(t).URL
	database := recordertest.Database(t, move)
	testkit.Start(t, "GPUYARD_NATS_URL="+natsURL, "recorder", "--database-url", database)

	first := serve(t, engine.NewServer(engine.ServerConfig{}))
	second := serve(t, engine.NewServer(engine.ServerConfig{}))
	process, client := startRouter(t,
		"--nats-url", natsURL, "--worker", first.URL+","+second.URL, "--tenant-header", "X-Team")
	process.AwaitText("worker=" + first.URL)
	process.AwaitText("worker=" + second.URL)

	for range 2 {
		_, err := client.Chat.Completions.New(t.Context(), chat(strings.Repeat("word ", 500), 3),
			option.WithHeader("X-Request-Id", "mine"), option.WithHeader("X-Team", "search"))
		require.NoError(t, err)
	}
	testkit.AwaitValue(t, int64(2), database, `SELECT count(*) FROM gpuyard.requests
		WHERE request_id = 'mine' AND tenant = 'search' AND status = 'done' AND completion_tokens = 3 AND simulated`)

	const story = `(?s)^Simulated request mine for demo, from the tenant search,` +
		`.*tokens of the prompt cached.*did not wait.*Second came.*---`
	assert.Regexp(t, story, testkit.Output(t, "explain", "mine", "--database-url", database))

	moveJSON := testkit.Output(t, "explain", "move-1", "--json", "--database-url", database)
	assert.Contains(t, moveJSON, `"kind":"migration"`)

	_, stderr, code := testkit.Run(t, "explain", "nobody", "--database-url", database)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "no request or move")
}

func TestReplayKeepsEachTracesTimesAndBlocks(t *testing.T) {
	t.Parallel()
	const bailian = `{"parent_chat_id":-1,"timestamp":0,"input_length":32,"output_length":1,"hash_ids":[7,8]}
{"parent_chat_id":0,"timestamp":1.5,"input_length":8000,"output_length":1,"hash_ids":[7,8%s]}`

	// A prompt of 1,024 tokens takes 71 ms, so a second one that comes 50 ms later waits for 21.
	for text, want := range map[string]string{
		"TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-13 10:00:00,1024,1\n2024-05-13 10:00:00.05,1024,1\n": `"ttft_p99_ms":92,`,
		"Timestamp,Request tokens,Response tokens\n9,1024,1\n9,5,0\n9.05,1024,1\n":                             `"ttft_p99_ms":92,`,
		// 32 of its tokens are cached, and its 500 small blocks fit a cache of 16 large ones.
		fmt.Sprintf(bailian, strings.Repeat(",9", 498)): `"ttft_p99_ms":505,`,
	} {
		trace := filepath.Join(t.TempDir(), "trace")
		require.NoError(t, os.WriteFile(trace, []byte(text), 0o600))

		summary := testkit.Output(t, "replay", "routing", trace, "--policy", "default", "--workers", "1", "--cache-blocks", "16", "--json")
		assert.Contains(t, summary, want)
	}
}

func TestReplayCommand(t *testing.T) {
	t.Parallel()
	trace := filepath.Join(t.TempDir(), "trace.jsonl")
	records := filepath.Join(t.TempDir(), "records.jsonl")

	// The trace has a byte order mark and CRLF, as a Windows editor would save it.
	const line = `{"timestamp":0,"input_length":1024,"output_length":1,"hash_ids":[1,2]}`
	require.NoError(t, os.WriteFile(trace, []byte("\xef\xbb\xbf"+line+"\r\n"), 0o600))

	summary := testkit.Output(t, "replay", "routing", trace, "--policy", "default", "--json", "--records", records)
	assert.JSONEq(t, `{"policy":"default","ttft_mean_ms":71,"ttft_p50_ms":71,"ttft_p99_ms":71,
		"latency_mean_ms":71,"cache_hit_ratio":0,"simulated":true}`, summary)
	written, err := os.ReadFile(records)
	require.NoError(t, err)
	assert.Contains(t, string(written), `"request_index":0`)

	for _, wrong := range [][]string{
		{"replay", "routing", trace, "--policy", "best"},
		{"replay", "routing", trace, "--speed", "NaN"},
		{"replay", "routing", trace, "--workers", "0"},
		{"replay", "routing", trace, "--policy", "sglang,dynamo", "--records", records},
		{"replay", "routing", trace, "--records", trace},
		{"router"},
		{"router", "--worker", "ftp://127.0.0.1"},
		{"router", "--worker", "127.0.0.1:1", "--tenant-header", "Authorization"},
	} {
		_, _, code := testkit.Run(t, wrong...)
		assert.Equal(t, 2, code, wrong)
	}
}
