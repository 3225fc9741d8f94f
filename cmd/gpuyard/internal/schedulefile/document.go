package schedulefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const maxDepth = 16

// pasted matches the lines that come along with text from a page or a chat: code fences and // comments.
var pasted = regexp.MustCompile("(?m)^[ \t]*(?:```|//).*$")

// document parses JSON or YAML into one kind of tree, which keeps lines, repeated keys and numbers as written.
func document(text []byte) (*yaml.Node, error) {
	text = bytes.TrimRight(text, "\x1a\x00") // what old editors and cut-short writes leave at the end
	if !utf8.Valid(text) {
		return nil, errors.New("the file is not UTF-8 or UTF-16 text: save it as UTF-8")
	}
	if !json.Valid(text) {
		text = pasted.ReplaceAll(bytes.ReplaceAll(text, []byte(":\u00a0"), []byte(": ")), nil)
	}
	if json.Valid(text) { // YAML reads most JSON, but not all of its escapes and tabs
		r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
		r.UseNumber()
		return r.node(0)
	}
	var first, second yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(text))
	if err := dec.Decode(&first); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty: it needs producer_occurrences")
	} else if err != nil {
		return nil, fmt.Errorf("the file is neither JSON nor YAML: %w", err)
	}
	if err := dec.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || !isNull(second.Content[0])) {
		return nil, errors.New("more follows the schedule: keep one schedule in a file")
	}
	return first.Content[0], nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

type jsonReader struct {
	*json.Decoder
	text         []byte
	line, offset int
}

func (r *jsonReader) node(depth int) (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	end := int(r.InputOffset())
	r.line, r.offset = r.line+bytes.Count(r.text[r.offset:end], []byte("\n")), end
	switch token {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: r.line}, nil
	case json.Delim('{'):
		return r.children(&yaml.Node{Kind: yaml.MappingNode, Line: r.line}, depth)
	case json.Delim('['):
		return r.children(&yaml.Node{Kind: yaml.SequenceNode, Line: r.line}, depth)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token), Line: r.line}, nil
}

func (r *jsonReader) children(n *yaml.Node, depth int) (*yaml.Node, error) {
	if depth >= maxDepth {
		return nil, fmt.Errorf("line %d: the file nests deeper than %d levels, and a schedule has 3", n.Line, maxDepth)
	}
	for r.More() {
		child, err := r.node(depth + 1)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	_, err := r.Token()
	return n, err
}
