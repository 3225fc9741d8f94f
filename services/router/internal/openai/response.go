package openai

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxLineBytes is the longest line of a stream that is read. Longer ones still pass through.
const maxLineBytes = 1 << 20

// Usage is the engine's count of tokens. What it did not report is nil.
type Usage struct{ Prompt, Completion, Cached *int64 }

var usageKey = []byte(`"usage"`)

// Read takes the counts from the last "usage" in a piece of JSON, which need not be whole.
func (u *Usage) Read(text []byte) {
	at := bytes.LastIndex(text, usageKey)
	if at < 0 {
		return
	}
	rest := bytes.TrimLeft(text[at+len(usageKey):], ": \t\r\n")
	if len(rest) == 0 || rest[0] != '{' {
		return
	}
	usage := gjson.ParseBytes(rest[:min(len(rest), 4096)])
	count(&u.Prompt, usage, "prompt_tokens", "input_tokens")
	count(&u.Completion, usage, "completion_tokens", "output_tokens")
	count(&u.Cached, usage, "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "cache_read_input_tokens")
}

func count(into **int64, usage gjson.Result, paths ...string) {
	for _, path := range paths {
		if n := usage.Get(path); n.Type == gjson.Number && n.Num >= 0 {
			*into = new(n.Int())
			return
		}
	}
}

// Stream watches server-sent events go by, in pieces of any size.
type Stream struct {
	Usage Usage
	// Token says that generated output has been seen, and not only an opening event.
	Token bool
	// Failed says that the engine sent an error event.
	Failed bool
	// Ended says that the closing event has been seen.
	Ended bool

	partial []byte
	midway  bool
}

// Write takes the next piece.
func (s *Stream) Write(piece []byte) {
	for line := range bytes.Lines(piece) {
		whole := line[len(line)-1] == '\n'
		if !whole || len(s.partial) > 0 {
			s.partial = append(s.partial, line[:min(len(line), maxLineBytes-len(s.partial))]...)
			line = s.partial
		}
		if s.midway = true; whole {
			s.line(bytes.TrimSpace(line))
			s.partial = s.partial[:0]
		}
	}
}

// BetweenEvents says that an event of the router's own could follow without spoiling one of the engine's.
func (s *Stream) BetweenEvents() bool { return !s.midway }

func (s *Stream) line(line []byte) {
	s.midway = len(line) > 0
	data, ok := bytes.CutPrefix(line, []byte("data:"))
	if !ok {
		name := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("event:")))
		s.Ended = s.Ended || string(name) == "response.completed" || string(name) == "message_stop"
		s.Failed = s.Failed || string(name) == "error" || string(name) == "response.failed"
		return
	}
	switch data = bytes.TrimSpace(data); {
	case string(data) == "[DONE]":
		s.Ended = true
	case bytes.HasPrefix(data, []byte(`{"error"`)):
		s.Failed = true
	default:
		s.Token = s.Token || (!s.Failed && isOutput(data))
		s.Usage.Read(data)
	}
}

// openings are the events that the Responses and Messages APIs send before any output.
var openings = []string{"response.created", "response.queued", "response.in_progress", "message_start", "content_block_start", "ping"}

func isOutput(data []byte) bool {
	event := gjson.ParseBytes(data)
	if kind := event.Get("type").Str; slices.Contains(openings, kind) || strings.HasSuffix(kind, ".added") {
		return false
	}
	delta := event.Get("choices.0.delta")
	if !delta.Get("role").Exists() {
		return true
	}
	output := false // a chunk that only names the role may come before the prefill ends
	delta.ForEach(func(key, value gjson.Result) bool {
		output = key.Str != "role" && value.String() != "" && value.Raw != "[]"
		return !output
	})
	return output
}
