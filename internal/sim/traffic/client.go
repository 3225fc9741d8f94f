package traffic

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim/engine"
)

// maxOpen bounds the requests in flight. Past it, arrivals wait.
const maxOpen = 2048

// Client plays requests against an OpenAI-compatible server, as chats whose text stands for their blocks.
type Client struct {
	// URL is the server's root, such as http://127.0.0.1:8080.
	URL string
	// Model defaults to "demo".
	Model string
	Token string
	// Tenants, if any, are sent as X-Tenant, each conversation under one.
	Tenants []string
	// Unstreamed asks for whole answers.
	Unstreamed bool
	// Speed divides the timestamps. The default is 1.
	Speed float64
	// OnResult, if set, hears of each request, one at a time.
	OnResult func(Result)
}

// Result is what the client saw of one request.
type Result struct {
	// TTFT is 0 for an answer that was not streamed.
	TTFT, Latency              time.Duration
	PromptTokens, CachedTokens int
	Err                        error
}

// Play sends each request at its time, and returns when all have ended or ctx has.
func (c Client) Play(ctx context.Context, requests iter.Seq[Request]) {
	transport := &http.Transport{MaxIdleConnsPerHost: maxOpen, DisableCompression: true}
	defer transport.CloseIdleConnections()
	var open sync.WaitGroup
	var turn sync.Mutex
	slots, start := make(chan struct{}, maxOpen), time.Now()
	for request := range requests {
		body := c.body(request)
		if !retry.Sleep(ctx, time.Until(start.Add(request.At(cmp.Or(c.Speed, 1))))) {
			break
		}
		slots <- struct{}{}
		open.Go(func() {
			result := c.send(ctx, transport, request, body)
			<-slots
			turn.Lock()
			defer turn.Unlock()
			if c.OnResult != nil && ctx.Err() == nil {
				c.OnResult(result)
			}
		})
	}
	open.Wait()
}

func (c Client) body(r Request) []byte {
	body := fmt.Appendf(nil, `{"model":%s,"max_tokens":%d,`, strconv.Quote(cmp.Or(c.Model, "demo")), r.OutputTokens)
	if !c.Unstreamed {
		body = append(body, `"stream":true,"stream_options":{"include_usage":true},`...)
	}
	return append(r.appendText(append(body, `"messages":[{"role":"user","content":"`...)), `"}]}`...)
}

// appendText writes the prompt as letters and spaces. Equal block ids give equal text.
func (r Request) appendText(text []byte) []byte {
	const letters = "abcdefghijklmnopqrstuvwxyz      "
	end := len(text) + r.InputTokens*engine.BytesPerToken
	for block := 0; len(text) < end; block++ {
		random := rand.NewPCG(uint64(r.TimestampMS), 1) // for a last block that has no id
		if block < len(r.Blocks) {
			random.Seed(r.Blocks[block], 0)
		}
		for range BlockTokens * engine.BytesPerToken / 8 {
			for bits, i := random.Uint64(), 0; i < 8; bits, i = bits>>8, i+1 {
				text = append(text, letters[bits%32])
			}
		}
	}
	return text[:end]
}

func (c Client) send(ctx context.Context, transport http.RoundTripper, r Request, body []byte) (result Result) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return Result{Err: err}
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	if len(c.Tenants) > 0 && len(r.Blocks) > 1 {
		request.Header.Set("X-Tenant", c.Tenants[r.Blocks[1]%uint64(len(c.Tenants))])
	}
	start := time.Now()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Result{Err: err}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough without it
		return Result{Err: fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))}
	}
	result = c.read(response.Body, start)
	result.Latency = time.Since(start)
	return result
}

func (c Client) read(body io.Reader, start time.Time) (result Result) {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		if result.TTFT == 0 && !c.Unstreamed {
			result.TTFT = time.Since(start)
		}
		if line := bytes.TrimPrefix(lines.Bytes(), []byte("data:")); bytes.Contains(line, []byte(`"usage"`)) {
			usage := gjson.GetBytes(line, "usage")
			result.PromptTokens, result.CachedTokens = int(usage.Get("prompt_tokens").Int()), int(usage.Get("prompt_tokens_details.cached_tokens").Int())
		}
	}
	result.Err = lines.Err()
	return result
}
