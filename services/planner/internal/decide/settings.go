package decide

import (
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"
)

// Policy is a rule for balancing load.
type Policy string

// The policies.
const (
	Never     Policy = "never"     // moves nothing, whatever happens
	Threshold Policy = "threshold" // compares the latest trend with the thresholds
	Payoff    Policy = "payoff"    // weighs a move's expected gain against its cost
)

// ParsePolicy reads a policy's name. The name "default" stands for Payoff.
func ParsePolicy(name string) (Policy, error) {
	switch p := Policy(name); p {
	case Never, Threshold, Payoff:
		return p, nil
	case "default":
		return Payoff, nil
	}
	return "", fmt.Errorf("unknown policy %.40q: choose payoff (the default), threshold or never", name)
}

// Settings tune the planner. Start from Defaults. Loads and shares are fractions from 0 to 1.
type Settings struct {
	// Policy is the rule for balancing load.
	Policy Policy

	// OverloadThreshold is the load above which a GPU is overloaded.
	OverloadThreshold float64
	// UnderutilizationThreshold is the weighted load below which a GPU takes a workload under the Threshold policy,
	// and below which consolidation tries to empty it.
	UnderutilizationThreshold float64
	// MinImbalanceThreshold is the least difference in load between a move's source and target.
	MinImbalanceThreshold float64
	// TransferCostBase is the pause of every move, in seconds.
	TransferCostBase float64
	// TransferCostPerByte is the further pause for each byte that the workload holds, in seconds.
	TransferCostPerByte float64
	// MinMigrationSize is in bytes. A workload that holds less moves only off a faulty or drained GPU.
	MinMigrationSize int64
	// MaxPendingMigrations limits the open moves to or from one GPU.
	MaxPendingMigrations int
	// MigrationCooldownSecs is how long both GPUs of a move take part in no other.
	MigrationCooldownSecs float64
	// EnablePredictiveMigration judges load by its history, and acts before memory runs out.
	// Without it only the latest trend counts.
	EnablePredictiveMigration bool
	// HistoryWindowSize is how many trends are remembered for each workload.
	HistoryWindowSize int
	// MemoryWeight is the weight of memory in a GPU's weighted load.
	MemoryWeight float64
	// ComputeWeight is the weight of utilisation in it. The two weights add up to 1.
	ComputeWeight float64

	// MinGain is the least gain of a move after its cost under the Payoff policy, as a share of one GPU.
	MinGain float64
	// HorizonWindows is how many windows a move has to pay for itself. Its outcome is measured over as many.
	HorizonWindows int
	// MemoryHeadroom is the share of a shared target that a move for load leaves free, with all workloads at their peak.
	MemoryHeadroom float64
	// MaxFleetMigrations limits the moves in the fleet that are open, or were begun within the last window.
	MaxFleetMigrations int
	// AllowMixedModels allows moves between different models of one vendor.
	AllowMixedModels bool
	// AllowSwaps lets the Payoff policy exchange two workloads, where memory leaves no room for a single move.
	AllowSwaps bool
	// Consolidate gathers workloads on fewer GPUs and nodes.
	Consolidate bool
	// MaxAddedOverload is the most overload that emptying one GPU may add, as a share of one GPU.
	MaxAddedOverload float64
	// Workloads holds patterns of the only workloads that may move. If it is empty, all may.
	Workloads []string
}

// Defaults returns the settings that apply where the operator gives none.
func Defaults() Settings {
	return Settings{
		Policy: Payoff,

		OverloadThreshold:         0.8,
		UnderutilizationThreshold: 0.3,
		MinImbalanceThreshold:     0.2,
		TransferCostBase:          10,
		TransferCostPerByte:       0.5 / (1 << 30), // half a second for each GiB
		MinMigrationSize:          1024,
		MaxPendingMigrations:      4,
		MigrationCooldownSecs:     60,
		EnablePredictiveMigration: true,
		HistoryWindowSize:         100,
		MemoryWeight:              0.4,
		ComputeWeight:             0.6,

		MinGain:            0.015,
		HorizonWindows:     30,
		MemoryHeadroom:     0.2,
		MaxFleetMigrations: 16,
		AllowSwaps:         true,

		MaxAddedOverload: 0.0003,
	}
}

// Check refuses wrong and contradictory values, each by its name.
func (s *Settings) Check() error {
	const day = 86400 // seconds

	_, policyErr := ParsePolicy(string(s.Policy))
	errs := []error{
		policyErr,
		checkRange("overload_threshold", s.OverloadThreshold, 0.01, 1),
		checkRange("underutilization_threshold", s.UnderutilizationThreshold, 0, 1),
		checkRange("min_imbalance_threshold", s.MinImbalanceThreshold, 0, 1),
		checkRange("transfer_cost_base", s.TransferCostBase, 0, day),
		checkRange("transfer_cost_per_byte", s.TransferCostPerByte, 0, 1e-5),
		checkRange("min_migration_size", float64(s.MinMigrationSize), 0, maxBytes),
		checkRange("max_pending_migrations", float64(s.MaxPendingMigrations), 1, 1000),
		checkRange("migration_cooldown_secs", s.MigrationCooldownSecs, 0, 7*day),
		checkRange("history_window_size", float64(s.HistoryWindowSize), 1, 2000),
		checkRange("memory_weight", s.MemoryWeight, 0, 1),
		checkRange("compute_weight", s.ComputeWeight, 0, 1),
		checkRange("min_gain", s.MinGain, 0, 1),
		checkRange("horizon_windows", float64(s.HorizonWindows), 1, 1000),
		checkRange("memory_headroom", s.MemoryHeadroom, 0, 0.9),
		checkRange("max_fleet_migrations", float64(s.MaxFleetMigrations), 1, 1000),
		checkRange("max_added_overload", s.MaxAddedOverload, 0, 1),
	}
	for _, pattern := range s.Workloads {
		if _, err := path.Match(pattern, ""); err != nil {
			errs = append(errs, fmt.Errorf("workloads: %.80q is no pattern: write one like k8s:batch/*", pattern))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	return s.checkConsistent()
}

// checkConsistent checks the settings that depend on each other.
func (s *Settings) checkConsistent() error {
	if s.UnderutilizationThreshold >= s.OverloadThreshold {
		return fmt.Errorf(
			"underutilization_threshold (%v) must be below overload_threshold (%v): lower the first or raise the second",
			s.UnderutilizationThreshold, s.OverloadThreshold)
	}

	const tolerance = 1e-6
	if math.Abs(s.MemoryWeight+s.ComputeWeight-1) > tolerance {
		return fmt.Errorf("memory_weight (%v) and compute_weight (%v) must add up to 1: give only one, and the other follows",
			s.MemoryWeight, s.ComputeWeight)
	}
	return nil
}

func checkRange(name string, value, least, most float64) error {
	if value >= least && value <= most { // false for NaN
		return nil
	}
	plain := func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
	return fmt.Errorf("%s is %v: give a number from %s to %s", name, value, plain(least), plain(most))
}

// PauseSeconds is how long a workload that holds this much memory is expected to stand still when it moves.
func (s *Settings) PauseSeconds(bytes int64) float64 {
	return s.TransferCostBase + s.TransferCostPerByte*float64(bytes)
}

// Memory is how long a move must be remembered after its end, because it can still affect a decision.
func (s *Settings) Memory(window time.Duration) time.Duration {
	windows := max(s.HistoryWindowSize, 2*s.HorizonWindows, restWindows)
	return max(s.cooldown(), window*time.Duration(windows))
}

func (s *Settings) cooldown() time.Duration {
	return time.Duration(s.MigrationCooldownSecs * float64(time.Second))
}

// allows reports whether the Workloads setting lets a workload move.
func (s *Settings) allows(workload string) bool {
	for _, pattern := range s.Workloads {
		if ok, _ := path.Match(unslashed(pattern), unslashed(workload)); ok {
			return true
		}
	}
	return len(s.Workloads) == 0
}

// unslashed replaces slashes, so that path.Match lets a pattern's * match them too.
func unslashed(name string) string { return strings.ReplaceAll(name, "/", "\x00") }
