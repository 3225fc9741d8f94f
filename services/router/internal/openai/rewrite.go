package openai

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// Edit sets a top-level field to a JSON value. An empty value removes the field.
type Edit struct{ Name, Value string }

// IsJSON says that the body was a JSON object, and so can be rewritten.
func (r *Request) IsJSON() bool { return r.fields != nil }

// Rewrite returns the body with some fields changed. All others keep their bytes and order.
func (r *Request) Rewrite(edits ...Edit) []byte {
	return r.object(func(name string) bool {
		return !slices.ContainsFunc(edits, func(e Edit) bool { return e.Name == name })
	}, edits)
}

func (r *Request) object(keep func(name string) bool, edits []Edit) []byte {
	body := []byte{'{'}
	add := func(key, value string) {
		if len(body) > 1 {
			body = append(body, ',')
		}
		body = append(append(append(body, key...), ':'), value...)
	}
	for _, f := range r.fields {
		if keep(f.key.Str) {
			add(f.key.Raw, f.value.Raw)
		}
	}
	for _, e := range edits {
		if e.Value != "" {
			add(strconv.Quote(e.Name), e.Value)
		}
	}
	return append(body, '}')
}

// PrefillEdits make a request compute its prompt, and keep the KV cache for another worker.
func (r *Request) PrefillEdits() []Edit {
	edits := []Edit{
		{"kv_transfer_params", `{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null,"remote_block_ids":null,"remote_host":null,"remote_port":null}`},
		{"stream", "false"}, {"stream_options", ""}, {"max_tokens", "1"}, {"min_tokens", ""},
	}
	if r.get("max_completion_tokens").Exists() {
		edits = append(edits, Edit{"max_completion_tokens", "1"})
	}
	return edits
}

// DecodeEdits pass on where a prefill's answer says that the KV cache is. With none, the next worker computes it.
func DecodeEdits(prefillAnswer []byte) []Edit {
	if parameters := gjson.GetBytes(prefillAnswer, "kv_transfer_params"); parameters.IsObject() {
		return []Edit{{"kv_transfer_params", parameters.Raw}}
	}
	return nil
}

var tokenizeFields = []string{
	"model", "prompt", "messages", "tools", "add_generation_prompt", "continue_final_message",
	"add_special_tokens", "chat_template", "chat_template_kwargs",
}

// TokenizeBody asks /tokenize for this prompt. It is nil where that route cannot give what the engine will see.
func (r *Request) TokenizeBody() []byte {
	if r.Media || r.get("system").Exists() || (r.get("prompt").Type != gjson.String && !r.get("messages").IsArray()) {
		return nil
	}
	return r.object(func(name string) bool { return slices.Contains(tokenizeFields, name) }, nil)
}

// Error is a refusal or a failure of the router's own.
type Error struct {
	Status int
	// Code is also the "error" of the routing record.
	Code    string
	Message string
}

func (e *Error) Error() string { return e.Message }

// JSON is the error in OpenAI's shape.
func (e *Error) JSON() []byte {
	var body struct {
		Error struct {
			Message string  `json:"message"`
			Type    string  `json:"type"`
			Param   *string `json:"param"`
			Code    string  `json:"code"`
		} `json:"error"`
	}
	body.Error.Message, body.Error.Code, body.Error.Type = e.Message, e.Code, "invalid_request_error"
	switch {
	case e.Status == http.StatusTooManyRequests:
		body.Error.Type = "rate_limit_error"
	case e.Status >= http.StatusInternalServerError:
		body.Error.Type = "server_error"
	}
	text, _ := json.Marshal(body) // strings always encode
	return text
}

// Write sends the error as a response.
func (e *Error) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	switch e.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(e.Status)
	_, _ = w.Write(append(e.JSON(), '\n')) // the client may have left
}
