package decide

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

func consolidating(s *Settings) { s.Consolidate = true }

// sparse has two quiet workloads, each on a GPU of its own.
func sparse() layout { return layout{"n/0": {"a": {20, gib}}, "n/1": {"b": {20, gib}}} }

func TestQuietWorkloadsAreGatheredAfterTenWindows(t *testing.T) {
	assert.Empty(t, newScenario().play(20, sparse()).moves())

	s := newScenario(consolidating).play(9, sparse())
	assert.Empty(t, s.moves())
	assert.Equal(t, whyShortHistory, s.why("b"))

	plan := s.play(1, sparse()).Plan(s.Round)
	assert.Equal(t, []string{"b>n/0"}, s.moves())
	assert.Equal(t, events.CauseConsolidation, plan.Moves[0].Cause)
	assert.Equal(t, plan, s.Plan(s.Round), "planning changes nothing")
}

func TestAGPUIsEmptiedWhollyOrNotAtAll(t *testing.T) {
	gpus := layout{
		"n/0": {"a": {10, 40 * gib}, "b": {10, gib}, "c": {10, gib}},
		"n/1": {"d": {5, 10 * gib}, "e": {5, 10 * gib}},
	}
	s := newScenario(consolidating).play(10, gpus)
	moves := s.Plan(s.Round).Moves
	require.Equal(t, []string{"d>n/0", "e>n/0"}, s.moves())
	assert.Equal(t, moves[0].Group, moves[1].Group)

	// Either would fit, but not both.
	gpus["n/1"]["e"] = use{5, 20 * gib}
	assert.Empty(t, s.play(1, gpus).moves())
	assert.Equal(t, whyNoPlace, s.why("d"))
}

func TestWhyAGPUIsNotEmptied(t *testing.T) {
	anchor := map[string]use{"a": {5, 50 * gib}} // too large to leave, with room beside it
	for want, c := range map[string]struct {
		gpu    map[string]use
		change func(*scenario)
	}{
		whyWellUsed:       {gpu: map[string]use{"b": {50, gib}}},
		whyNotOptedIn:     {change: func(s *scenario) { s.grant("b", "n/1", gib, false) }},
		whyNeighbourStays: {gpu: map[string]use{"b": {5, gib}, "run:u/1": {5, gib}}},
		whyOtherUse:       {change: func(s *scenario) { s.grant("", "n/1", gib, false) }},
		whyTooMany:        {gpu: map[string]use{"b": {1, gib}, "c": {1, gib}, "d": {1, gib}, "e": {1, gib}, "f": {1, gib}}},
		whyCooling:        {change: func(s *scenario) { s.moved("x", "n/1", "n/9", time.Second) }},
		whyMovedRecently:  {change: func(s *scenario) { s.moved("b", "n/9", "n/1", 5*time.Minute) }},
		whyNoPlace:        {change: func(s *scenario) { s.moved("b", "n/0", "n/1", time.Hour) }},
		whyLongPause:      {change: func(s *scenario) { s.settings.TransferCostBase = 1200 }},
		whyFailed: {change: func(s *scenario) {
			s.moved("b", "n/1", "n/0", time.Hour).Moves[0].Done = false
		}},
	} {
		gpus := layout{"n/0": anchor, "n/1": {"b": {5, gib}}}
		if c.gpu != nil {
			gpus["n/1"] = c.gpu
		}
		s := newScenario(consolidating, func(s *Settings) { s.UnderutilizationThreshold = 0.25 }).play(10, gpus)
		if c.change != nil {
			require.Len(t, s.moves(), 1)
			c.change(s)
		}

		assert.Empty(t, s.moves(), want)
		assert.Equal(t, want, s.why("b"))
	}
}

func TestTheEmptiestNodeGoesFirst(t *testing.T) {
	s := newScenario(consolidating, func(s *Settings) { s.MaxFleetMigrations = 1 }).play(10, layout{
		"a/0": {"w": {5, gib}}, "a/1": {},
		"b/0": {"x": {5, gib}}, "b/1": {"y": {5, gib}},
	})
	assert.Equal(t, []string{"w>b/0"}, s.moves())
}

func TestConsolidationLeavesRoomForUrgentMoves(t *testing.T) {
	gpus := layout{}
	for i := range 100 {
		gpus[fmt.Sprint("n/", i)] = map[string]use{fmt.Sprint("w", i): {5, gib}}
	}
	assert.Len(t, newScenario(consolidating).play(10, gpus).moves(), 12)
}

func TestNothingIsGatheredBesideAJobThatIsStillLoading(t *testing.T) {
	s := newScenario(consolidating).play(10, layout{"n/0": {}, "n/1": {"b": {5, gib}}})
	assert.Empty(t, s.grant("run:u/1", "n/0", gib, false).moves())
}

func TestJobsUnderRunStayOnTheirNodeAndOthersComeToThem(t *testing.T) {
	gpus := layout{"a/0": {"w": {5, gib}}, "b/0": {"run:u/1": {5, gib}}}
	s := newScenario(consolidating).play(10, gpus).grant("run:u/1", "b/0", gib, true)
	assert.Equal(t, []string{"w>b/0"}, s.moves())
	assert.Empty(t, s.grant("w", "a/0", gib, true).moves())
}

func TestAnEmptyGPUIsTakenToFreeANode(t *testing.T) {
	gpus := layout{"a/0": {"w": {90, gib}}, "a/1": {}, "b/0": {"x": {10, gib}, "y": {10, gib}}, "b/1": {}}
	assert.Equal(t, []string{"x>a/1", "y>a/1"}, newScenario(consolidating).play(10, gpus).moves())

	gpus["a/2"] = map[string]use{"v": {90, gib}}
	gpus["b/1"] = map[string]use{"z": {90, gib}}
	assert.Empty(t, newScenario(consolidating).play(10, gpus).moves(), "the node would stay in use")
}

func TestReturningDemandOpensANodeLast(t *testing.T) {
	gpus := layout{"m/0": {"a": {60, 30 * gib}, "b": {50, gib}}, "a/0": {}}
	spread := func() []string { return newScenario(consolidating).play(5, gpus).moves() }
	assert.Equal(t, []string{"b>a/0"}, spread())

	gpus["z/0"] = nil
	gpus["z/1"] = map[string]use{"c": {90, gib}}
	assert.Equal(t, []string{"b>z/0"}, spread())

	gpus["z/1"] = map[string]use{"c": {10, gib}}
	assert.Equal(t, []string{"b>z/1"}, spread())
}

func TestAWorkloadLeavesOnceThePeaksNoLongerFit(t *testing.T) {
	at := func(a, b int64) layout { return layout{"n/0": {"a": {9, a * gib}, "b": {5, b * gib}}, "n/1": {}} }
	s := newScenario(consolidating).play(5, at(50, 10)).play(1, at(10, 30))
	assert.Empty(t, s.moves())

	require.Equal(t, []string{"b>n/1"}, s.play(1, at(10, 31)).moves())
	assert.Equal(t, events.CauseMemory, s.Plan(s.Round).Moves[0].Cause)
}

func TestLoadThatNoWorkloadAccountsForGoesWithThem(t *testing.T) {
	gathered := func(percent float64) []string {
		s := newScenario(consolidating)
		s.editTrend = func(t *events.Trend) { t.Series[0].MeanPercent = &percent }
		return s.play(10, sparse()).moves()
	}
	assert.Len(t, gathered(28), 1)
	assert.Empty(t, gathered(40))
}

func TestADisplayServerHoldsNoGPU(t *testing.T) {
	gpus := sparse()
	gpus["n/0"]["host:root/Xorg"] = use{0, 4 * mib}
	gpus["n/1"]["host:root/Xorg"] = use{0, 4 * mib}
	assert.Equal(t, []string{"b>n/0"}, newScenario(consolidating).play(10, gpus).moves())
}

// announce takes the plan's vacancies as announced, and returns them.
func (s *scenario) announce() []Vacancy {
	if s.Vacancies == nil {
		s.Vacancies = map[string]Vacancy{}
	}

	changed := s.Plan(s.Round).Vacancies
	for _, v := range changed {
		s.Vacancies[v.Node] = v
	}
	return changed
}

func TestAVacancyIsAnnouncedOnceAndEndsWithWork(t *testing.T) {
	gathered := layout{"m/0": {"a": {20, gib}, "b": {20, gib}}, "n/0": {}, "n/1": {}}
	s := newScenario(consolidating).play(1, gathered).moved("b", "n/1", "m/0", 2*time.Minute)
	s.Moves[0].Cause = events.CauseConsolidation
	assert.Equal(t, []Vacancy{{Node: "n", GPUs: []string{"n/1"}}}, s.announce())
	assert.Empty(t, s.play(8, gathered).announce(), "the other fell empty by itself, and may only be between jobs")
	assert.Equal(t, []Vacancy{{Node: "n", GPUs: []string{"n/0", "n/1"}, Whole: true}}, s.play(1, gathered).announce())

	delete(gathered, "n/0")
	delete(gathered, "n/1")
	assert.Empty(t, s.play(10, gathered).announce(), "a node that is switched off stays emptied")

	gathered["n/0"] = nil
	gathered["n/1"] = nil
	s.play(1, gathered).grant("run:u/1", "n/0", gib, false)
	assert.Equal(t, []Vacancy{{Node: "n", GPUs: []string{"n/1"}}}, s.announce())

	s.Ledger.Grants = nil
	s.drain("m/0").drain("n/0")
	require.Contains(t, s.moves(), "a>n/1")
	assert.Equal(t, []Vacancy{{Node: "n", GPUs: []string{"n/0"}}}, s.announce(), "work is on its way")
}

func TestNothingIsEmptiedByAdviceOrWithoutAMeasurement(t *testing.T) {
	empty := layout{"n/0": {}}
	require.Len(t, newScenario(consolidating).play(10, empty).announce(), 1)
	assert.Empty(t, newScenario().play(10, empty).announce())

	advising := newScenario(consolidating).play(10, empty)
	advising.Advice = true
	assert.Empty(t, advising.announce())

	for name, edit := range map[string]func(*events.Trend){
		"unknown load":   func(t *events.Trend) { t.Series[0].MeanPercent = nil },
		"unknown memory": func(t *events.Trend) { t.Series[0].MemoryUsedBytes = nil },
		"unlisted work":  func(t *events.Trend) { t.Series[0].MemoryUsedBytes = new(int64(gib)) },
		"a pod's":        func(t *events.Trend) { t.Series[0].AllocatedTo = []string{"pod:x/y"} },
	} {
		s := newScenario(consolidating)
		s.editTrend = edit
		assert.Empty(t, s.play(10, empty).announce(), name)
	}
}
