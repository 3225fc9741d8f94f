package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tight has an overloaded GPU, and a quiet one on which one more workload would take the headroom.
func tight() layout {
	return layout{
		"n/0": {"a": {60, 35 * gib}, "b": {50, 20 * gib}},
		"n/1": {"c": {5, 20 * gib}, "d": {5, 35 * gib}},
	}
}

func TestWorkloadsAreSwappedWhereMemoryIsTight(t *testing.T) {
	s := newScenario().play(10, tight())
	require.Equal(t, []string{"b>n/1", "c>n/0"}, s.moves())

	moves := s.Plan(s.Round).Moves
	assert.Equal(t, moves[0].Group, moves[1].Group)
	assert.InDelta(t, 0.3, *moves[1].Gain, 1e-3)
	assert.Contains(t, moves[1].Reason, "Swapping b (50%) and c (5%)")

	roomy := tight()
	roomy["n/2"] = nil
	assert.Equal(t, []string{"b>n/2"}, newScenario().play(10, roomy).moves(), "a single move comes first")
}

func TestBothHalvesOfASwapPassEveryCheck(t *testing.T) {
	for name, spoil := range map[string]func(*scenario){
		"the source cannot hold both": func(s *scenario) { s.grant("x", "n/0", 6*gib, false) },
		"the target cannot hold both": func(s *scenario) { s.grant("x", "n/1", 6*gib, false) },
		"one did not opt in":          func(s *scenario) { s.grant("b", "n/0", gib, true).grant("c", "n/1", gib, false) },
		"one may have no executor":    func(s *scenario) { s.grant("b", "n/0", gib, true) },
		"one would go back":           func(s *scenario) { s.moved("c", "n/0", "n/1", time.Hour) },
		"one has just moved":          func(s *scenario) { s.moved("c", "n/9", "n/1", 5*time.Minute) },
		"one has failed to move":      func(s *scenario) { s.moved("c", "n/1", "n/9", time.Hour).Moves[0].Done = false },
		"a cooldown":                  func(s *scenario) { s.moved("x", "n/1", "n/9", time.Second) },
		"one pending move":            func(s *scenario) { s.settings.MaxPendingMigrations = 1 },
		"one move in the fleet":       func(s *scenario) { s.settings.MaxFleetMigrations = 1 },
	} {
		s := newScenario().play(10, tight())
		spoil(s)
		assert.Empty(t, s.moves(), name)
	}
}

func TestASwapLeavesHeadroomOrNoFullerGPU(t *testing.T) {
	gpus := tight()
	gpus["n/1"] = map[string]use{"c": {5, 10 * gib}, "d": {5, 45 * gib}}
	assert.Empty(t, newScenario().play(10, gpus).moves())
}
