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
	// mediaBytes is how much text an image or a sound counts as, whatever its size.
	mediaBytes = 2048
	// maxPaddedBytes is the length of text past which attachments are not padded. No real prompt has that many.
	maxPaddedBytes = 1024 * mediaBytes
	// maxNesting is the depth that encoding/json accepts.
	maxNesting = 10000
	// maxFields bounds the top-level fields of a body.
	maxFields = 10000
	// maxContentDepth is how deep a prompt's messages and parts are followed. Deeper JSON is taken as it stands.
	maxContentDepth = 4
	// maxFormModelBytes bounds the model's name in a multipart form.
	maxFormModelBytes = 1024

	byteOrderMark = "\xef\xbb\xbf"
)

// Request is what routing needs to know of a request's body.
type Request struct {
	Model    string
	Streamed bool
	// Adapter is a LoRA named apart from the model, as SGLang takes it.
	Adapter string
	// Salt keeps the prompt's cached blocks apart from those of requests with another salt.
	Salt string
	// Text is the prompt in the order in which a model reads it, without JSON's quoting and escapes.
	Text []byte
	// Tokens is set instead where the prompt is a list of token ids.
	Tokens []uint32
	// Media says that the prompt has more than text.
	Media bool

	fields []field // nil if the body is not JSON
}

// field is one top-level field of a body.
type field struct {
	key   gjson.Result
	value gjson.Result
}

// Parse reads a JSON object, or finds the model in a multipart form.
func Parse(body []byte, contentType string) (*Request, error) {
	if strings.HasPrefix(contentType, "multipart/") {
		return parseForm(body, contentType)
	}

	object := gjson.ParseBytes(bytes.TrimPrefix(body, []byte(byteOrderMark)))
	if !object.IsObject() || !validJSON(object.Raw, body) {
		return nil, errors.New("the body is not a valid JSON object")
	}

	r := &Request{fields: make([]field, 0, 8)}
	object.ForEach(func(key, value gjson.Result) bool {
		r.fields = append(r.fields, field{key: key, value: value})
		return len(r.fields) <= maxFields
	})
	if len(r.fields) > maxFields {
		return nil, errors.New("the body has over " + strconv.Itoa(maxFields) + " fields")
	}

	model := r.get("model")
	if model.Type != gjson.String && model.Type != gjson.Null {
		return nil, errors.New(`"model" must be a string`)
	}

	r.Model = model.Str
	r.Streamed = r.get("stream").Type == gjson.True
	r.Adapter = r.get("lora_path").Str
	r.Salt = r.get("cache_salt").Str + r.get("extra_key").Str
	r.readPrompt()
	return r, nil
}

// validJSON checks the text of a body. gjson's check is the faster, but it recurses
// with no limit, so it is used only where the nesting cannot be deep.
func validJSON(text string, body []byte) bool {
	if bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) > maxNesting {
		return json.Valid([]byte(text))
	}
	return gjson.Valid(text)
}

// get returns a top-level field. If the name is repeated, the last counts, as it does for the engines.
func (r *Request) get(name string) (value gjson.Result) {
	for i := range r.fields {
		if r.fields[i].key.Str == name {
			value = r.fields[i].value
		}
	}
	return value
}

// promptFields hold the prompt in one API or another, in the order in which a model reads them.
var promptFields = []string{"system", "instructions", "messages", "prompt", "input", "text", "query", "documents"}

// readPrompt sets Tokens or Text.
func (r *Request) readPrompt() {
	if prompt := r.get("prompt"); prompt.IsArray() && prompt.Get("0").Type == gjson.Number {
		prompt.ForEach(func(_, token gjson.Result) bool {
			r.Tokens = append(r.Tokens, uint32(token.Uint()))
			return true
		})
		return
	}

	r.Text = append(r.Text, r.get("tools").Raw...)
	for _, name := range promptFields {
		r.appendContent(r.get(name), 0)
	}
}

// appendContent adds a string, a message or a part of one, or a list of those.
func (r *Request) appendContent(value gjson.Result, depth int) {
	switch {
	case value.Type == gjson.String:
		r.Text = append(r.Text, value.Str...)
	case depth > maxContentDepth || value.Type != gjson.JSON:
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

// appendObject adds a message or a part of one: its role, content and tool calls, whatever their order in the JSON.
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

	if isMedia(kind) {
		r.appendMedia(object.Raw)
		return
	}

	if role != "" {
		// Zero bytes set the role apart from the text around it.
		r.Text = append(r.Text, 0)
		r.Text = append(r.Text, role...)
		r.Text = append(r.Text, 0)
	}
	r.appendContent(content, depth+1)
	if calls.Type != gjson.Null {
		r.Text = append(r.Text, calls.Raw...)
	}
}

// isMedia reports whether the type of a message's part is that of an attachment.
func isMedia(kind string) bool {
	return strings.Contains(kind, "image") ||
		strings.Contains(kind, "audio") ||
		strings.Contains(kind, "video") ||
		strings.Contains(kind, "file")
}

// appendMedia adds an attachment's hash, and padding that stands for its tokens.
func (r *Request) appendMedia(raw string) {
	r.Media = true
	r.Text = strconv.AppendUint(r.Text, xxh3.HashString(raw), 16)
	if len(r.Text) < maxPaddedBytes {
		r.Text = append(r.Text, make([]byte, mediaBytes)...)
	}
}

// parseForm finds the model in a multipart form, such as that of an audio transcription.
func parseForm(body []byte, contentType string) (*Request, error) {
	_, parameters, _ := mime.ParseMediaType(contentType) // a missing boundary fails below
	form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])

	r := &Request{}
	for {
		part, err := form.NextRawPart()
		if err == io.EOF { // a wrapped EOF means that the form is cut short
			return r, nil
		}
		if err != nil {
			return nil, errors.New("the body is not a valid multipart form")
		}

		if part.FormName() == "model" {
			name, _ := io.ReadAll(io.LimitReader(part, maxFormModelBytes)) // the next part reports a broken form
			r.Model = string(name)
		}
	}
}
