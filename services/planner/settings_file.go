package planner

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

const maxSettingsFile = 64 << 10

// spaces matches the blanks that editors and web pages leave, and YAML does not take as such.
var spaces = regexp.MustCompile("[\t\u00a0]")

// readSettingsFile returns a file's values as text, by key. JSON is YAML too.
func readSettingsFile(path string) (map[string]string, error) {
	text, err := textfile.Read(path, maxSettingsFile)
	if err != nil {
		return nil, err
	}
	root, err := parseYAML(text)
	if err != nil {
		return nil, fmt.Errorf("write YAML or JSON, with lines like `overload_threshold: 0.8`: %w", err)
	}
	values := map[string]string{}
	for pair := range slices.Chunk(root.Content, 2) {
		if err := addSetting(values, pair[0].Value, pair[1]); err != nil {
			return nil, fmt.Errorf("line %d: %w", pair[0].Line, err)
		}
	}
	return values, nil
}

// parseYAML returns the file's one mapping, which is empty for an empty file.
func parseYAML(text []byte) (*yaml.Node, error) {
	root := new(yaml.Node)
	for decoder := yaml.NewDecoder(bytes.NewReader(spaces.ReplaceAll(text, []byte(" ")))); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case document.Content[0].Kind != yaml.MappingNode || root.Kind != 0:
			return nil, errors.New("the file is not one set of keys and values")
		default:
			root = document.Content[0]
		}
	}
}

func addSetting(values map[string]string, written string, value *yaml.Node) error {
	key, err := settingKey(written)
	if err != nil {
		return err
	}
	if _, twice := values[key]; twice {
		return fmt.Errorf("%s is set twice: keep one", key)
	}
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	switch {
	case value.Kind == yaml.SequenceNode && key == "workloads":
		var patterns []string
		if err := value.Decode(&patterns); err != nil {
			return errors.New("workloads takes a list of patterns")
		}
		values[key] = strings.Join(patterns, ",")
	case value.Kind != yaml.ScalarNode || value.Tag == "!!null":
		return fmt.Errorf("%s takes one value: give it, or remove the key for the default", key)
	default:
		values[key] = value.Value
	}
	return nil
}

// settingKey allows for dashes and capitals, as in a flag or in camel case.
func settingKey(written string) (string, error) {
	plain := strings.NewReplacer("_", "", "-", "")
	var keys []string
	for _, s := range DescribeSettings() {
		if strings.EqualFold(plain.Replace(s.Key), plain.Replace(written)) {
			return s.Key, nil
		}
		keys = append(keys, s.Key)
	}
	return "", fmt.Errorf("unknown setting %.60q: the settings are %s", written, strings.Join(keys, ", "))
}
