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
	Threshold Policy = "threshold" // reads the settings literally, on the latest trend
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

// Settings tune the planner. Start from Defaults.
type Settings struct {
	Policy Policy

	OverloadThreshold         float64
	UnderutilizationThreshold float64
	MinImbalanceThreshold     float64
	TransferCostBase          float64 // seconds
	TransferCostPerByte       float64 // seconds
	MinMigrationSize          int64   // bytes
	MaxPendingMigrations      int     // for each GPU
	MigrationCooldownSecs     float64 // for each GPU
	EnablePredictiveMigration bool
	HistoryWindowSize         int // trends
	MemoryWeight              float64
	ComputeWeight             float64

	MinGain            float64 // of one GPU, after the cost
	HorizonWindows     int     // the time that a move has to pay for itself
	MemoryHeadroom     float64 // of the target, left free at everyone's peak
	MaxFleetMigrations int     // open at once, or begun within one window
	AllowMixedModels   bool
	Workloads          []string // patterns of what may move; empty for all
}

// Defaults returns the settings that serve every fleet.
func Defaults() Settings {
	return Settings{
		Policy:            Payoff,
		OverloadThreshold: 0.8, UnderutilizationThreshold: 0.3, MinImbalanceThreshold: 0.2,
		TransferCostBase: 10, TransferCostPerByte: 0.5 / (1 << 30), MinMigrationSize: 1024,
		MaxPendingMigrations: 4, MigrationCooldownSecs: 60,
		EnablePredictiveMigration: true, HistoryWindowSize: 100,
		MemoryWeight: 0.4, ComputeWeight: 0.6,
		MinGain: 0.015, HorizonWindows: 30, MemoryHeadroom: 0.2, MaxFleetMigrations: 16,
	}
}

// Check refuses wrong and contradictory values, each by its name.
func (s *Settings) Check() error {
	_, err := ParsePolicy(string(s.Policy))
	errs := []error{err,
		within("overload_threshold", s.OverloadThreshold, 0.01, 1),
		within("underutilization_threshold", s.UnderutilizationThreshold, 0, 1),
		within("min_imbalance_threshold", s.MinImbalanceThreshold, 0, 1),
		within("transfer_cost_base", s.TransferCostBase, 0, 86400),
		within("transfer_cost_per_byte", s.TransferCostPerByte, 0, 1e-5),
		within("min_migration_size", float64(s.MinMigrationSize), 0, 1<<50),
		within("max_pending_migrations", float64(s.MaxPendingMigrations), 1, 1000),
		within("migration_cooldown_secs", s.MigrationCooldownSecs, 0, 7*86400),
		within("history_window_size", float64(s.HistoryWindowSize), 1, 2000),
		within("memory_weight", s.MemoryWeight, 0, 1),
		within("compute_weight", s.ComputeWeight, 0, 1),
		within("min_gain", s.MinGain, 0, 1),
		within("horizon_windows", float64(s.HorizonWindows), 1, 1000),
		within("memory_headroom", s.MemoryHeadroom, 0, 0.9),
		within("max_fleet_migrations", float64(s.MaxFleetMigrations), 1, 1000),
	}
	for _, pattern := range s.Workloads {
		if _, err := path.Match(pattern, ""); err != nil {
			errs = append(errs, fmt.Errorf("workloads: %.80q is no pattern: write one like k8s:batch/*", pattern))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return s.contradictions()
}

func (s *Settings) contradictions() error {
	if s.UnderutilizationThreshold >= s.OverloadThreshold {
		return fmt.Errorf("underutilization_threshold (%v) must be below overload_threshold (%v): lower the first or raise the second",
			s.UnderutilizationThreshold, s.OverloadThreshold)
	}
	if math.Abs(s.MemoryWeight+s.ComputeWeight-1) > 1e-6 {
		return fmt.Errorf("memory_weight (%v) and compute_weight (%v) must add up to 1: give only one, and the other follows",
			s.MemoryWeight, s.ComputeWeight)
	}
	return nil
}

func within(name string, value, least, most float64) error {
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

// Memory is how long after its end a move can still affect a decision.
func (s *Settings) Memory(window time.Duration) time.Duration {
	return max(s.cooldown(), window*time.Duration(max(s.HistoryWindowSize, 2*s.HorizonWindows, restWindows)))
}

func (s *Settings) cooldown() time.Duration {
	return time.Duration(s.MigrationCooldownSecs * float64(time.Second))
}

func (s *Settings) allows(workload string) bool {
	for _, pattern := range s.Workloads {
		if ok, _ := path.Match(unslashed(pattern), unslashed(workload)); ok {
			return true
		}
	}
	return len(s.Workloads) == 0
}

// unslashed lets a pattern's * match slashes too.
func unslashed(name string) string { return strings.ReplaceAll(name, "/", "\x00") }
