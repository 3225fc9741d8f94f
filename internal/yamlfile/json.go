package yamlfile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// jsonParser builds from valid JSON the tree that the YAML parser would build.
type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is the number of the line at offset, where the latest token ends.
	line   int
	offset int
}

func parseJSON(text []byte) (*yaml.Node, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	parser := &jsonParser{decoder: decoder, text: text, line: 1}
	return parser.value(0)
}

// value reads the next value, which lies inside depth lists and objects.
func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(p.decoder.InputOffset())
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end

	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		return node, p.children(node, depth+1)
	case nil:
		node.Tag = nullTag
	case string:
		node.Tag = stringTag
		node.Value = token
	default: // A number, true or false.
		node.Value = fmt.Sprint(token)
	}
	return node, nil
}

// children reads the items of a list, or the keys and values of an object, and the closing bracket.
func (p *jsonParser) children(parent *yaml.Node, depth int) error {
	if depth > MaxDepth {
		return tooDeep(parent.Line)
	}
	for p.decoder.More() {
		child, err := p.value(depth)
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := p.decoder.Token()
	return err
}
