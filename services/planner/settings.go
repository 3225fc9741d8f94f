package planner

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

// Settings tune the planner's decisions. Get them from DefaultSettings or ReadSettings.
type Settings = decide.Settings

// PolicyNever is the policy that moves nothing.
const PolicyNever = decide.Never

// DefaultSettings returns the settings that serve every fleet.
func DefaultSettings() Settings { return decide.Defaults() }

// Setting describes one of the Settings, as a file or a flag gives it.
type Setting struct {
	// Key is its name in a file. A flag has dashes for the underscores.
	Key string
	// Type is float, int, bool, size, seconds or string.
	Type string
	// Default is its value in DefaultSettings, as text.
	Default string
	// Help describes it in one line.
	Help string

	// set parses a value, and stores it in the Settings that this one was bound to.
	set func(string) error
}

// DescribeSettings lists every setting.
func DescribeSettings() []Setting { return bind(new(DefaultSettings())) }

// bind lists the settings, each bound to its field of s.
func bind(s *Settings) []Setting {
	return []Setting{
		setting("policy", "string", &s.Policy, decide.ParsePolicy,
			"payoff, threshold or never"),
		setting("overload_threshold", "float", &s.OverloadThreshold, parseShare,
			"load above which a GPU is overloaded, from 0 to 1"),
		setting("underutilization_threshold", "float", &s.UnderutilizationThreshold, parseShare,
			"weighted load below which consolidation tries to empty a GPU, and the threshold policy lets it take a workload"),
		setting("min_imbalance_threshold", "float", &s.MinImbalanceThreshold, parseShare,
			"least difference in load between a move's source and target"),
		setting("transfer_cost_base", "seconds", &s.TransferCostBase, parseSeconds,
			"pause of every move"),
		setting("transfer_cost_per_byte", "float", &s.TransferCostPerByte, parseFloat,
			"seconds of pause for each byte that the workload holds; the default is 0.5 s per GiB"),
		setting("min_migration_size", "size", &s.MinMigrationSize, units.ParseSize,
			"a workload that holds less memory moves only off a faulty or drained GPU"),
		setting("max_pending_migrations", "int", &s.MaxPendingMigrations, parseInt,
			"most open moves to or from one GPU"),
		setting("migration_cooldown_secs", "seconds", &s.MigrationCooldownSecs, parseSeconds,
			"rest for both GPUs after a move"),
		setting("enable_predictive_migration", "bool", &s.EnablePredictiveMigration, parseBool,
			"judge load by its history, and act before memory runs out; false uses the latest trend alone"),
		setting("history_window_size", "int", &s.HistoryWindowSize, parseInt,
			"trends remembered for each workload"),
		setting("memory_weight", "float", &s.MemoryWeight, parseShare,
			"weight of memory in a GPU's weighted load"),
		setting("compute_weight", "float", &s.ComputeWeight, parseShare,
			"weight of utilisation in it; the two add up to 1"),
		setting("min_gain", "float", &s.MinGain, parseShare,
			"payoff policy: least gain of a move after its cost, as a share of one GPU"),
		setting("horizon_windows", "int", &s.HorizonWindows, parseInt,
			"windows in which a move must pay for itself; its outcome is measured over as many"),
		setting("memory_headroom", "float", &s.MemoryHeadroom, parseShare,
			"share of a shared target's memory that a move for load leaves free, with all at their peak"),
		setting("max_fleet_migrations", "int", &s.MaxFleetMigrations, parseInt,
			"most moves in the fleet that are open, or were begun in the last window"),
		setting("allow_mixed_models", "bool", &s.AllowMixedModels, parseBool,
			"move between different models of one vendor"),
		setting("allow_swaps", "bool", &s.AllowSwaps, parseBool,
			"payoff policy: exchange two workloads where memory leaves no room for a single move"),
		setting("consolidate", "bool", &s.Consolidate, parseBool,
			"empty GPUs, whole nodes first, and spread out again as demand returns"),
		setting("max_added_overload", "float", &s.MaxAddedOverload, parseShare,
			"consolidation: most overload that emptying a GPU may add to others, as a share of one GPU"),
		{
			Key:  "workloads",
			Type: "string",
			Help: "comma-separated patterns, such as run:*, of the only workloads that may move",
			set: func(text string) error {
				s.Workloads = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
				return nil
			},
		},
	}
}

// setting describes one field, whose present value is the default.
func setting[T any](key, typeName string, field *T, parse func(string) (T, error), help string) Setting {
	return Setting{
		Key:     key,
		Type:    typeName,
		Default: fmt.Sprint(*field),
		Help:    help,
		set: func(text string) (err error) {
			*field, err = parse(strings.TrimSpace(text))
			return err
		},
	}
}

// ReadSettings returns the defaults, overlaid with a YAML or JSON file if path is not empty, and then with
// given, which is keyed like the file. If only one of the two weights is set, the other makes up the rest.
func ReadSettings(path string, given map[string]string) (Settings, error) {
	settings := DefaultSettings()
	if path != "" {
		if err := applyFile(&settings, path); err != nil {
			return settings, err
		}
	}
	if err := applyGiven(&settings, given); err != nil {
		return settings, err
	}

	// Ranges are checked last, since a flag may correct the file. With no flag, a mistake can only be the file's.
	err := settings.Check()
	if err != nil && path != "" && len(given) == 0 {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return settings, err
}

// applyGiven sets what flags and variables give.
func applyGiven(settings *Settings, given map[string]string) error {
	var errs []error
	for _, setting := range bind(settings) {
		text, isGiven := given[setting.Key]
		if !isGiven {
			continue
		}
		if err := setting.set(text); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", setting.Key, err))
		}
	}

	completeWeights(settings, given)
	return errors.Join(errs...)
}

// completeWeights makes the two weights add up to 1, if only one of them was given and it is within range.
func completeWeights(settings *Settings, given map[string]string) {
	_, memoryGiven := given["memory_weight"]
	_, computeGiven := given["compute_weight"]
	isShare := func(value float64) bool { return value >= 0 && value <= 1 }

	switch {
	case memoryGiven && !computeGiven && isShare(1-settings.MemoryWeight):
		settings.ComputeWeight = 1 - settings.MemoryWeight
	case computeGiven && !memoryGiven && isShare(1-settings.ComputeWeight):
		settings.MemoryWeight = 1 - settings.ComputeWeight
	}
}
