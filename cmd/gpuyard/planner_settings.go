package main

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/services/planner"
)

// plannerSettings holds a flag for each of the planner's settings, and the file that they override.
type plannerSettings struct {
	file string
	// given has the text of each flag that is set, by the setting's key.
	given map[string]string
}

// bindPlannerSettings adds the flags, except for the named keys. It puts the prefix before config and policy, which
// other services have too.
func bindPlannerSettings(flags *pflag.FlagSet, prefix string, except ...string) *plannerSettings {
	s := &plannerSettings{given: map[string]string{}}
	flags.StringVar(&s.file, prefix+"config", "",
		"YAML or JSON `file` of settings, named like their flags with _ for -; flags and variables beat it")

	for _, setting := range planner.DescribeSettings() {
		if slices.Contains(except, setting.Key) {
			continue
		}
		name := strings.ReplaceAll(setting.Key, "_", "-")
		if name == "policy" {
			name = prefix + name
		}

		flag := flags.VarPF(settingFlag{setting: setting, given: s.given}, name, "", setting.Help)
		if setting.Type == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
	return s
}

// read returns the settings. A wrong value is a wrong call, but a file that cannot be read is a failure.
func (s *plannerSettings) read() (planner.Settings, error) {
	settings, err := planner.ReadSettings(s.file, s.given)
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
		return settings, usagef("%w", err)
	}
	return settings, err
}

// settingFlag keeps a flag's text, for the planner to read together with the file.
type settingFlag struct {
	setting planner.Setting
	given   map[string]string
}

func (f settingFlag) Set(text string) error {
	f.given[f.setting.Key] = text
	return nil
}

func (f settingFlag) Type() string { return f.setting.Type }

func (f settingFlag) String() string {
	if text, ok := f.given[f.setting.Key]; ok {
		return text
	}
	return f.setting.Default
}
