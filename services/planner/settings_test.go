package planner

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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
allow_mixed_models: true
workloads: ["run:*/*", "docker:a/*"]
`, nil)
	require.NoError(t, err)
	assert.Equal(t, Settings{
		Policy: "threshold", OverloadThreshold: 0.9, UnderutilizationThreshold: 0.1, MinImbalanceThreshold: 0.5,
		TransferCostBase: 120, TransferCostPerByte: 1e-9, MinMigrationSize: 1 << 30, MaxPendingMigrations: 2, MigrationCooldownSecs: 5,
		HistoryWindowSize: 7, MemoryWeight: 0.25, ComputeWeight: 0.75, MinGain: 0.1, HorizonWindows: 9, MaxFleetMigrations: 3,
		AllowMixedModels: true, Workloads: []string{"run:*/*", "docker:a/*"},
	}, got)
}

func TestAFlagBeatsTheFileAndOneWeightSetsTheOther(t *testing.T) {
	got, err := readText(t, "{\n\t\"min_gain\": 0.1, \"horizon_windows\": 9}", map[string]string{"min_gain": "0.2", "compute_weight": "1"})
	require.NoError(t, err)
	assert.Equal(t, []float64{0.2, 9, 0}, []float64{got.MinGain, float64(got.HorizonWindows), got.MemoryWeight})
}

func TestAnEmptyFileGivesTheDefaults(t *testing.T) {
	got, err := readText(t, "# nothing yet\n", nil)
	require.NoError(t, err)
	assert.Equal(t, DefaultSettings(), got)
}

func TestBadFilesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"overload_treshold: 0.9":                    `line 1: "overload_treshold" is no key of a planner configuration: did you mean overload_threshold?`,
		"min_gain: 0.1\nmin_gain: 0.2":              "line 2: min_gain is given twice",
		"min_gain:":                                 "line 1: min_gain: it has no value",
		"min_gain: lots":                            `planner.yaml: line 1: min_gain: "lots" is not a number`,
		"history_window_size: 1.5":                  "history_window_size",
		"enable_predictive_migration: perhaps":      "enable_predictive_migration",
		"min_gain = 0.1":                            "write YAML or JSON",
		"min_gain: 0.1\n---\nmin_gain: 0.2":         "line 2: the file has several YAML documents",
		"overload_threshold: 0.2":                   "underutilization_threshold (0.3) must be below overload_threshold (0.2)",
		"memory_weight: 0.9\ncompute_weight: 0.9\n": "must add up to 1",
		"overload_threshold: 80":                    "planner.yaml: overload_threshold is 80",
	} {
		_, err := readText(t, text, nil)
		assert.ErrorContains(t, err, want)
	}
}
