package openai

import (
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// Edit sets a top-level field to a JSON value. An empty value removes the field.
type Edit struct {
	Name  string
	Value string
}

// IsJSON says that the body was a JSON object, and so can be rewritten.
func (r *Request) IsJSON() bool { return r.fields != nil }

// Rewrite returns the body with some fields changed. All others keep their bytes and order.
func (r *Request) Rewrite(edits ...Edit) []byte {
	unedited := func(name string) bool {
		return !slices.ContainsFunc(edits, func(e Edit) bool { return e.Name == name })
	}
	return r.object(unedited, edits)
}

// object writes a JSON object: the fields of the body that keep accepts, and then those that the edits set.
func (r *Request) object(keep func(name string) bool, edits []Edit) []byte {
	body := []byte{'{'}
	add := func(key, value string) {
		if len(body) > 1 {
			body = append(body, ',')
		}
		body = append(body, key...)
		body = append(body, ':')
		body = append(body, value...)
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

// remoteDecode is the kv_transfer_params that ask a worker to keep a prompt's KV cache for another.
const remoteDecode = `{"do_remote_decode":true,"do_remote_prefill":false,` +
	`"remote_engine_id":null,"remote_block_ids":null,"remote_host":null,"remote_port":null}`

// PrefillEdits make a request compute its prompt, and keep the KV cache for another worker.
func (r *Request) PrefillEdits() []Edit {
	edits := []Edit{
		{Name: "kv_transfer_params", Value: remoteDecode},
		{Name: "stream", Value: "false"},
		{Name: "stream_options", Value: ""},
		{Name: "max_tokens", Value: "1"},
		{Name: "min_tokens", Value: ""},
	}
	if r.get("max_completion_tokens").Exists() {
		edits = append(edits, Edit{Name: "max_completion_tokens", Value: "1"})
	}
	return edits
}

// DecodeEdits tell a decode worker where the prefill left the KV cache.
// They are nil if the prefill's answer does not say, and the decode worker then computes it.
func DecodeEdits(prefillAnswer []byte) []Edit {
	if parameters := gjson.GetBytes(prefillAnswer, "kv_transfer_params"); parameters.IsObject() {
		return []Edit{{Name: "kv_transfer_params", Value: parameters.Raw}}
	}
	return nil
}

// tokenizeFields are the fields of a request that /tokenize reads.
var tokenizeFields = []string{
	"model", "prompt", "messages", "tools", "add_generation_prompt", "continue_final_message",
	"add_special_tokens", "chat_template", "chat_template_kwargs",
}

// TokenizeBody is the body that asks /tokenize for this prompt's token ids.
// It is nil where that route cannot give the tokens that the engine will see.
func (r *Request) TokenizeBody() []byte {
	if r.Media || r.get("system").Exists() {
		return nil
	}
	if r.get("prompt").Type != gjson.String && !r.get("messages").IsArray() {
		return nil
	}
	return r.object(func(name string) bool { return slices.Contains(tokenizeFields, name) }, nil)
}
