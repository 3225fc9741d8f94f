package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
)

const (
	// BytesPerToken is the whole of the simulated tokenizer.
	BytesPerToken = 4
	maxBodyBytes  = 32 << 20
)

var filler = strings.SplitAfter("This answer is simulated, and no model wrote it. ", " ")[:9]

// api holds one route's JSON, as formats whose arguments are those of reply.format.
type api struct {
	whole, token, last, usage string
}

const (
	head       = `"id":"sim-%[1]x","created":%[2]d,"model":%[3]s,`
	usageJSON  = `"usage":{"prompt_tokens":%[5]d,"completion_tokens":%[6]d,"total_tokens":%[7]d,"prompt_tokens_details":{"cached_tokens":%[8]d}}`
	chatChunk  = `data: {` + head + `"object":"chat.completion.chunk","choices":[`
	textChunk  = `data: {` + head + `"object":"text_completion","choices":[`
	responseOK = `{"id":"resp_%[1]x","created_at":%[2]d,"model":%[3]s,"object":"response","status":"completed",` +
		`"output":[{"id":"msg_%[1]x","type":"message","role":"assistant","status":"completed","content":[{"type":"output_text","text":"%[4]s","annotations":[]}]}],` +
		`"usage":{"input_tokens":%[5]d,"output_tokens":%[6]d,"total_tokens":%[7]d,"input_tokens_details":{"cached_tokens":%[8]d}}}`
)

var apis = map[string]api{
	"/v1/chat/completions": {
		whole: `{` + head + `"object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"%[4]s"},"finish_reason":"length"}],` + usageJSON + `}`,
		token: chatChunk + `{"index":0,"delta":{"content":"%[4]s"},"finish_reason":null}]}`,
		last:  chatChunk + `{"index":0,"delta":{"role":"assistant"},"finish_reason":"length"}]}`,
		usage: chatChunk + `],` + usageJSON + `}`,
	},
	"/v1/completions": {
		whole: `{` + head + `"object":"text_completion","choices":[{"index":0,"text":"%[4]s","finish_reason":"length"}],` + usageJSON + `}`,
		token: textChunk + `{"index":0,"text":"%[4]s","finish_reason":null}]}`,
		last:  textChunk + `{"index":0,"text":"","finish_reason":"length"}]}`,
		usage: textChunk + `],` + usageJSON + `}`,
	},
	"/v1/responses": {
		whole: responseOK,
		token: "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","item_id":"msg_%[1]x","output_index":0,"content_index":0,"delta":"%[4]s"}`,
		last:  "event: response.completed\n" + `data: {"type":"response.completed","response":` + responseOK + `}`,
	},
	"/v1/embeddings": {
		whole: `{"object":"list","model":%[3]s,"data":[{"object":"embedding","index":0,"embedding":[0.5,0.5,0.5,0.5]}],"usage":{"prompt_tokens":%[5]d,"total_tokens":%[5]d}}`,
	},
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

func (s *Server) serveModels(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"object":"list","data":[{"id":%s,"object":"model","created":%d,"owned_by":"gpuyard-simulated"}]}`, quote(s.config.Model), s.started.Unix())
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"message":%s,"type":"invalid_request_error","param":null,"code":%d}}`, quote(message), status)
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request, api api) {
	w.Header().Set("Content-Type", "application/json")
	raw, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	body := gjson.ParseBytes(raw).Map()
	if err != nil || len(body) == 0 {
		refuse(w, http.StatusBadRequest, "the body must be a JSON object of at most 32 MiB")
		return
	}
	if model := body["model"].Str; model != "" && model != s.config.Model {
		refuse(w, http.StatusNotFound, "this server has only the model "+s.config.Model)
		return
	}
	streamed := body["stream"].Bool() && api.token != ""
	g, err := s.submit(s.readRequest(body, api), streamed)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	answer := reply{generation: g, api: api, w: w, at: time.Now(), model: quote(s.config.Model)}
	if streamed {
		answer.stream(r, body["stream_options"].Get("include_usage").Bool())
	} else if generated, ok := g.next(r.Context()); ok {
		answer.format(api.whole+"\n", 0, generated)
	}
}

func (s *Server) readRequest(body map[string]gjson.Result, api api) *Request {
	text := cmp.Or(body["prompt"].String(), body["input"].String())
	var chat strings.Builder
	for _, message := range body["messages"].Array() {
		chat.WriteString(message.Get("content").String())
	}
	text += chat.String()
	limit := cmp.Or(body["max_completion_tokens"].Int(), body["max_tokens"].Int(), body["max_output_tokens"].Int(), int64(len(filler)))
	r := &Request{InputTokens: max(1, len(text)/BytesPerToken), OutputTokens: int(min(max(1, limit), 1<<30))}
	if api.token == "" {
		r.OutputTokens = 1
	}
	id, size := xxh3.HashString(body["cache_salt"].Str), s.config.BlockTokens*BytesPerToken
	for ; len(text) > 0; text = text[min(size, len(text)):] {
		id = xxh3.HashStringSeed(text[:min(size, len(text))], id)
		r.Blocks = append(r.Blocks, id)
	}
	return r
}

// reply writes one generation in one route's JSON.
type reply struct {
	*generation
	api   api
	w     http.ResponseWriter
	at    time.Time
	model []byte
}

// format writes the tokens from one position up to another.
func (a reply) format(format string, from, to int) {
	var text strings.Builder
	for i := from; i < to; i++ {
		text.WriteString(filler[i%len(filler)])
	}
	r := a.request
	fmt.Fprintf(a.w, format, a.at.UnixNano(), a.at.Unix(), a.model, text.String(), r.InputTokens, r.OutputTokens, r.InputTokens+r.OutputTokens, r.CachedTokens)
}

func (a reply) stream(r *http.Request, withUsage bool) {
	a.w.Header().Set("Content-Type", "text/event-stream")
	control, token := http.NewResponseController(a.w), a.api.token+"\n\n"
	for sent := 0; sent < a.request.OutputTokens; {
		_ = control.Flush() // a client that has left ends the context
		generated, ok := a.next(r.Context())
		if !ok {
			return
		}
		for ; sent < generated; sent++ {
			a.format(token, sent, sent+1)
		}
	}
	a.format(a.api.last+"\n\n", 0, a.request.OutputTokens)
	if a.api.usage == "" { // the Responses API has its usage in its last event, and no [DONE]
		return
	}
	if withUsage {
		a.format(a.api.usage+"\n\n", 0, 0)
	}
	fmt.Fprint(a.w, "data: [DONE]\n\n")
}
