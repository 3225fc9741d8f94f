package decide

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

func TestEachSettingChangesADecision(t *testing.T) {
	crowd := func(s *scenario) { s.play(40, crowded()) }
	warmTarget := func(s *scenario) {
		s.play(40, layout{"n/0": {"a": {60, 30 * gib}, "b": {50, 20 * gib}}, "n/1": {"c": {20, 10 * gib}}})
	}
	drained := func(s *scenario) {
		s.play(3, layout{
			"n/0": {"a": {10, gib}, "b": {10, gib}},
			"n/1": {"c": {50, gib}},
			"n/2": {"d": {5, 40 * gib}},
		})
		s.drain("n/0")
	}
	slightOverload := func(bytes int64) func(*scenario) {
		return func(s *scenario) { s.play(40, layout{"n/0": {"a": {45, bytes}, "b": {45, bytes}}, "n/1": {}}) }
	}
	suddenOverload := func(quietWindows, crowdedWindows int) func(*scenario) {
		quiet := layout{"n/0": {"a": {10, gib}, "b": {10, gib}}, "n/1": {}}
		return func(s *scenario) { s.play(quietWindows, quiet).play(crowdedWindows, crowded()) }
	}
	recentMoveToTarget := func(s *scenario) {
		crowd(s)
		s.moved("x", "n/9", "n/1", 2*time.Minute)
	}
	targetOfAnotherModel := func(s *scenario) {
		s.editTrend = onGPU("n/1", func(t *events.Trend) { t.Series[0].Name = new("another") })
		crowd(s)
	}
	nearlyFits := func(s *scenario) {
		s.settings.Consolidate = true
		s.play(10, layout{"n/0": {"a": {35, gib}}, "n/1": {"b": {35, gib}}})
	}

	weights := func(memory, compute float64) func(*Settings) {
		return func(s *Settings) {
			s.MemoryWeight = memory
			s.ComputeWeight = compute
		}
	}

	for name, c := range map[string]struct {
		policy Policy
		play   func(*scenario)
		change func(*Settings)
	}{
		"overload_threshold":          {Payoff, slightOverload(gib), func(s *Settings) { s.OverloadThreshold = 0.95 }},
		"underutilization_threshold":  {Threshold, warmTarget, func(s *Settings) { s.UnderutilizationThreshold = 0.1 }},
		"min_imbalance_threshold":     {Payoff, warmTarget, func(s *Settings) { s.MinImbalanceThreshold = 0.95 }},
		"transfer_cost_base":          {Payoff, crowd, func(s *Settings) { s.TransferCostBase = 1200 }},
		"transfer_cost_per_byte":      {Payoff, crowd, func(s *Settings) { s.TransferCostPerByte = 200.0 / gib }},
		"min_migration_size":          {Payoff, crowd, func(s *Settings) { s.MinMigrationSize = 20 * gib }},
		"max_pending_migrations":      {Payoff, drained, func(s *Settings) { s.MaxPendingMigrations = 1 }},
		"migration_cooldown_secs":     {Payoff, recentMoveToTarget, func(s *Settings) { s.MigrationCooldownSecs = 300 }},
		"enable_predictive_migration": {Payoff, suddenOverload(40, 1), func(s *Settings) { s.EnablePredictiveMigration = false }},
		"history_window_size":         {Payoff, suddenOverload(90, 4), func(s *Settings) { s.HistoryWindowSize = 8 }},
		"memory_weight":               {Payoff, drained, weights(0.9, 0.1)},
		"compute_weight":              {Threshold, crowd, weights(0.7, 0.3)},

		"policy":               {Payoff, crowd, func(s *Settings) { s.Policy = Never }},
		"min_gain":             {Payoff, crowd, func(s *Settings) { s.MinGain = 0.5 }},
		"horizon_windows":      {Payoff, slightOverload(30 * gib), func(s *Settings) { s.HorizonWindows = 2 }},
		"memory_headroom":      {Payoff, warmTarget, func(s *Settings) { s.MemoryHeadroom = 0.7 }},
		"max_fleet_migrations": {Payoff, drained, func(s *Settings) { s.MaxFleetMigrations = 1 }},
		"workloads":            {Payoff, crowd, func(s *Settings) { s.Workloads = []string{"a*"} }},
		"allow_swaps":          {Payoff, func(s *scenario) { s.play(10, tight()) }, func(s *Settings) { s.AllowSwaps = false }},
		"consolidate":          {Payoff, func(s *scenario) { s.play(10, sparse()) }, consolidating},
		"max_added_overload":   {Payoff, nearlyFits, func(s *Settings) { s.MaxAddedOverload = 0.2 }},
		"allow_mixed_models":   {Payoff, targetOfAnotherModel, func(s *Settings) { s.AllowMixedModels = true }},
	} {
		t.Run(name, func(t *testing.T) {
			policy := func(s *Settings) { s.Policy = c.policy }
			plain := newScenario(policy)
			changed := newScenario(policy, c.change)
			require.NoError(t, changed.settings.Check())

			c.play(plain)
			c.play(changed)
			assert.NotEqual(t, plain.moves(), changed.moves())
		})
	}
}

func TestWrongSettingsAreRefusedByName(t *testing.T) {
	for name, change := range map[string]func(*Settings){
		"overload_threshold":                        func(s *Settings) { s.OverloadThreshold = 80 },
		"underutilization_threshold (0.9) must be":  func(s *Settings) { s.UnderutilizationThreshold = 0.9 },
		"min_imbalance_threshold":                   func(s *Settings) { s.MinImbalanceThreshold = math.NaN() },
		"transfer_cost_base":                        func(s *Settings) { s.TransferCostBase = -1 },
		"transfer_cost_per_byte":                    func(s *Settings) { s.TransferCostPerByte = 0.5 },
		"min_migration_size":                        func(s *Settings) { s.MinMigrationSize = -1 },
		"max_pending_migrations":                    func(s *Settings) { s.MaxPendingMigrations = 0 },
		"migration_cooldown_secs":                   func(s *Settings) { s.MigrationCooldownSecs = math.Inf(1) },
		"history_window_size":                       func(s *Settings) { s.HistoryWindowSize = 0 },
		"memory_weight (0.5) and compute_weight (0": func(s *Settings) { s.MemoryWeight = 0.5 },
		"compute_weight":                            func(s *Settings) { s.ComputeWeight = 2 },
		"policy":                                    func(s *Settings) { s.Policy = "best" },
		"workloads":                                 func(s *Settings) { s.Workloads = []string{"["} },
	} {
		s := Defaults()
		change(&s)
		assert.ErrorContains(t, s.Check(), name)
	}
}

func TestAStarMatchesSlashes(t *testing.T) {
	s := Settings{Workloads: []string{"k8s:batch/*"}}
	assert.True(t, s.allows("k8s:batch/pod/container"))
	assert.False(t, s.allows("k8s:web/pod/container"))
}
