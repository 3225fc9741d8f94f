package planner

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readText saves the text as planner.yaml, and reads the settings from it.
func readText(t *testing.T, text string, given map[string]string) (Settings, error) {
	path := filepath.Join(t.TempDir(), "planner.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return ReadSettings(path, given)
}

func TestEverySettingIsReadFromAFile(t *testing.T) {
	got, err := readText(t, "\ufeff# ours\r\n"+`
policy: threshold
overload_threshold: 90%
underutilization-threshold: 0.1
minImbalanceThreshold: 0.5
transfer_cost_base: 2m
transfer_cost_per_byte: 1e-9
min_migration_size: 1 GiB
max_pending_migrations: 2
migration_cooldown_secs: 5
enable_predictive_migration: no
history_window_size: 7
memory_weight: 0.25
compute_weight: 0.75
min_gain: 0.1
horizon_windows: 9
memory_headroom: 0
max_fleet_migrations: 3
allow_swaps: false
consolidate: true
max_added_overload: 1%
allow_mixed_models: true
workloads: ["run:*/*", "docker:a/*"]
`, nil)
	require.NoError(t, err)

	assert.Equal(t, Settings{
		Policy:                    "threshold",
		OverloadThreshold:         0.9,
		UnderutilizationThreshold: 0.1,
		MinImbalanceThreshold:     0.5,
		TransferCostBase:          120,
		TransferCostPerByte:       1e-9,
		MinMigrationSize:          1 << 30,
		MaxPendingMigrations:      2,
		MigrationCooldownSecs:     5,
		HistoryWindowSize:         7,
		MemoryWeight:              0.25,
		ComputeWeight:             0.75,
		MinGain:                   0.1,
		HorizonWindows:            9,
		MaxFleetMigrations:        3,
		AllowMixedModels:          true,
		Consolidate:               true,
		MaxAddedOverload:          0.01,
		Workloads:                 []string{"run:*/*", "docker:a/*"},
	}, got)
}

func TestAFlagOverridesTheFileAndOneWeightSetsTheOther(t *testing.T) {
	flags := map[string]string{"min_gain": "0.2", "compute_weight": "1"}
	got, err := readText(t, "{\n\t\"min_gain\": 0.1, \"horizon_windows\": 9}", flags)
	require.NoError(t, err)

	assert.Equal(t, 0.2, got.MinGain)
	assert.Equal(t, 9, got.HorizonWindows)
	assert.Zero(t, got.MemoryWeight)
}

func TestAnEmptyFileGivesTheDefaults(t *testing.T) {
	got, err := readText(t, "# nothing yet\n", nil)
	require.NoError(t, err)
	assert.Equal(t, DefaultSettings(), got)
}

func TestBadFilesNameTheCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{
			text: "overload_treshold: 0.9",
			want: `line 1: "overload_treshold" is no key of a planner configuration: did you mean overload_threshold?`,
		},
		{text: "min_gain: 0.1\nmin_gain: 0.2", want: "line 2: min_gain is given twice"},
		{text: "min_gain:", want: "line 1: min_gain: it has no value"},
		{text: "min_gain: lots", want: `planner.yaml: line 1: min_gain: "lots" is not a number`},
		{text: "history_window_size: 1.5", want: "history_window_size"},
		{text: "enable_predictive_migration: perhaps", want: "enable_predictive_migration"},
		{text: "min_gain = 0.1", want: "write YAML or JSON"},
		{text: "min_gain: 0.1\n---\nmin_gain: 0.2", want: "line 2: the file has several YAML documents"},
		{
			text: "overload_threshold: 0.2",
			want: "underutilization_threshold (0.3) must be below overload_threshold (0.2)",
		},
		{text: "memory_weight: 0.9\ncompute_weight: 0.9\n", want: "must add up to 1"},
		{text: "overload_threshold: 80", want: "planner.yaml: overload_threshold is 80"},
	} {
		_, err := readText(t, c.text, nil)
		assert.ErrorContains(t, err, c.want)
	}
}
