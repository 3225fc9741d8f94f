// Package openai reads what the router needs from the bodies of the OpenAI API
// and its relatives, and writes the few bodies that the router makes itself.
package openai

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
)

const (
	// mediaBytes is the text that an image or a sound stands in for, whatever its size.
	mediaBytes = 2048
	// maxNesting is what encoding/json accepts.
	maxNesting = 10000
)

// Request is a request's body, as far as routing goes.
type Request struct {
	Model    string
	Streamed bool
	// Adapter is a LoRA named apart from the model, as SGLang takes it.
	Adapter string
	Salt    string
	// Text is the prompt in the order in which a model reads it, free of JSON's spelling.
	Text []byte
	// Tokens is set instead where the prompt is a list of token ids.
	Tokens []uint32
	// Media says that the prompt has more than text.
	Media bool

	fields []field
}

type field struct{ key, value gjson.Result }

// Parse reads a JSON object, or finds the model in a multipart form.
func Parse(body []byte, contentType string) (*Request, error) {
	if strings.HasPrefix(contentType, "multipart/") {
		return parseForm(body, contentType)
	}
	object := gjson.ParseBytes(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")))
	if !object.IsObject() || !valid(object.Raw, body) {
		return nil, errors.New("the body is not a valid JSON object")
	}
	r := &Request{fields: make([]field, 0, 8)}
	object.ForEach(func(key, value gjson.Result) bool {
		r.fields = append(r.fields, field{key, value})
		return len(r.fields) <= maxNesting
	})
	if len(r.fields) > maxNesting {
		return nil, errors.New("the body has over " + strconv.Itoa(maxNesting) + " fields")
	}
	if model := r.get("model"); model.Type != gjson.String && model.Type != gjson.Null {
		return nil, errors.New(`"model" must be a string`)
	}
	r.Model, r.Streamed = r.get("model").Str, r.get("stream").Type == gjson.True
	r.Adapter, r.Salt = r.get("lora_path").Str, r.get("cache_salt").Str+r.get("extra_key").Str
	r.readPrompt()
	return r, nil
}

// valid takes the fast check, which recurses, only where the nesting cannot be deep.
func valid(text string, body []byte) bool {
	if bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) > maxNesting {
		return json.Valid([]byte(text))
	}
	return gjson.Valid(text)
}

// get returns a top-level field. The last of a name counts, as it does for the engines.
func (r *Request) get(name string) (value gjson.Result) {
	for i := range r.fields {
		if r.fields[i].key.Str == name {
			value = r.fields[i].value
		}
	}
	return value
}

func (r *Request) readPrompt() {
	if prompt := r.get("prompt"); prompt.IsArray() && prompt.Get("0").Type == gjson.Number {
		prompt.ForEach(func(_, token gjson.Result) bool {
			r.Tokens = append(r.Tokens, uint32(token.Uint()))
			return true
		})
		return
	}
	r.Text = append(r.Text, r.get("tools").Raw...)
	for _, name := range []string{"system", "instructions", "messages", "prompt", "input", "text", "query", "documents"} {
		r.appendContent(r.get(name), 0)
	}
}

// appendContent adds a string, a message or a part of one, or a list of those.
func (r *Request) appendContent(value gjson.Result, depth int) {
	switch {
	case value.Type == gjson.String:
		r.Text = append(r.Text, value.Str...)
	case depth > 4 || value.Type != gjson.JSON:
		if value.Type != gjson.Null {
			r.Text = append(r.Text, value.Raw...)
		}
	case value.IsArray():
		value.ForEach(func(_, item gjson.Result) bool {
			r.appendContent(item, depth+1)
			return true
		})
	default:
		r.appendObject(value, depth)
	}
}

func (r *Request) appendObject(object gjson.Result, depth int) {
	var kind, role string
	var content, calls gjson.Result
	object.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "type":
			kind = value.Str
		case "role":
			role = value.Str
		case "content", "text", "output":
			content = value
		case "tool_calls", "arguments", "input":
			calls = value
		}
		return true
	})
	if strings.Contains(kind, "image") || strings.Contains(kind, "audio") || strings.Contains(kind, "video") || strings.Contains(kind, "file") {
		r.appendMedia(object.Raw)
		return
	}
	if role != "" {
		r.Text = append(append(append(r.Text, 0), role...), 0)
	}
	r.appendContent(content, depth+1)
	if calls.Type != gjson.Null {
		r.Text = append(r.Text, calls.Raw...)
	}
}

// appendMedia adds an attachment's hash, padded unless that would outgrow the attachments of any real prompt.
func (r *Request) appendMedia(raw string) {
	r.Media = true
	r.Text = strconv.AppendUint(r.Text, xxh3.HashString(raw), 16)
	if len(r.Text) < 1024*mediaBytes {
		r.Text = append(r.Text, make([]byte, mediaBytes)...)
	}
}

func parseForm(body []byte, contentType string) (*Request, error) {
	_, parameters, _ := mime.ParseMediaType(contentType) // a missing boundary fails below
	form, r := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]), &Request{}
	for {
		part, err := form.NextRawPart()
		if err == io.EOF { // a wrapped EOF means that the form is cut short
			return r, nil
		}
		if err != nil {
			return nil, errors.New("the body is not a valid multipart form")
		}
		if part.FormName() == "model" {
			name, _ := io.ReadAll(io.LimitReader(part, 1024)) // the next part reports a broken form
			r.Model = string(name)
		}
	}
}
