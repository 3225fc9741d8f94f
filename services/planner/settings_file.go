package planner

import (
	"strings"

	"github.com/gpuyard/gpuyard/internal/yamlfile"
)

var settingsFormat = yamlfile.Format{
	Name:            "planner configuration",
	MaxBytes:        64 << 10,
	LooseKeys:       true,
	BlanksAreSpaces: true,
}

// applyFile sets what a YAML or JSON file gives. An empty file changes nothing.
func applyFile(settings *Settings, path string) error {
	file, err := yamlfile.Read(path, settingsFormat)
	if err != nil {
		return err
	}
	if file.Root.IsNull() {
		return nil
	}

	given := map[string]string{}
	var fields []yamlfile.Field
	for _, setting := range bind(settings) {
		read := func(value yamlfile.Value) error {
			text, err := settingText(setting.Key, value)
			if err != nil {
				return err
			}
			given[setting.Key] = text
			return setting.set(text)
		}
		fields = append(fields, yamlfile.Field{Key: setting.Key, Read: read})
	}

	file.Object(file.Root, "", fields)
	completeWeights(settings, given)
	return file.Err()
}

// settingText returns a value as a flag would give it.
func settingText(key string, value yamlfile.Value) (string, error) {
	if key != "workloads" || !value.IsList() {
		return value.Text()
	}
	var patterns []string
	err := yamlfile.Strings(&patterns)(value)
	return strings.Join(patterns, ","), err
}
