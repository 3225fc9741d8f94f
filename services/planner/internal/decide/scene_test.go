package decide

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const gib = 1 << 30

// use is a workload's demand in percent, and its memory.
type use struct {
	percent float64
	bytes   int64
}

// layout is what runs on each GPU, which is named <node>/<name> and holds 80 GiB.
type layout map[string]map[string]use

// scene plays windows of a minute to a fleet.
type scene struct {
	*Fleet
	Round
	smooth map[string]*forecast.State
	edit   func(*events.Trend) // changes each trend before it is observed
}

func newScene(changes ...func(*Settings)) *scene {
	settings := Defaults()
	for _, change := range changes {
		change(&settings)
	}
	return &scene{Fleet: NewFleet(settings), Round: Round{Now: time.Unix(1_800_000_000, 0), Explain: true}, smooth: map[string]*forecast.State{}}
}

func (s *scene) play(windows int, l layout) *scene {
	for range windows {
		s.Now = s.Now.Add(time.Minute)
		for id, uses := range l {
			s.Observe(s.trend(id, uses))
		}
	}
	return s
}

func (s *scene) trend(id string, uses map[string]use) *events.Trend {
	t := &events.Trend{WindowMS: 60_000}
	t.Node, _, _ = strings.Cut(id, "/")
	t.TimeUnixUS = s.Now.UnixMicro()
	var all use
	for _, u := range uses {
		all = use{all.percent + u.percent, all.bytes + u.bytes}
	}
	for _, name := range append([]string{""}, slices.Sorted(maps.Keys(uses))...) {
		u, workload := all, (*string)(nil)
		if name != "" {
			u, workload = uses[name], &name
		}
		series := events.TrendSeries{
			GPUID: id, Workload: workload, Coverage: 1, MeanPercent: &u.percent,
			MemoryUsedBytes: &u.bytes, MemoryPeakBytes: &u.bytes, MemoryTotalBytes: new(int64(80 * gib)),
		}
		if s.smooth[id+name] == nil {
			s.smooth[id+name] = new(forecast.State)
		}
		s.smooth[id+name].Advance(&series, t.TimeUnixUS, new(80*gib-all.bytes))
		t.Series = append(t.Series, series)
	}
	if s.edit != nil {
		s.edit(t)
	}
	return t
}

// moves lists the plan as "workload>target".
func (s *scene) moves() (moves []string) {
	for _, m := range s.Plan(s.Round).Moves {
		moves = append(moves, m.Workload+">"+m.To)
	}
	return moves
}

func (s *scene) why(workload string) string {
	for _, stay := range s.Plan(s.Round).Stays {
		if stay.Workload == workload {
			return stay.Why
		}
	}
	return "it moves"
}

// moved notes a move that was made some time ago.
func (s *scene) moved(workload, from, to string, ago time.Duration) *scene {
	s.Moves = append(s.Moves, Past{Workload: workload, From: from, To: to, Proposed: s.Now.Add(-ago), Ended: s.Now.Add(-ago), Done: true})
	return s
}

func (s *scene) grant(workload, gpuID string, bytes int64, movable bool) *scene {
	s.Ledger.Grants = append(s.Ledger.Grants, grants.Grant{
		Workload: workload, GPUs: []grants.GPU{{GPUID: gpuID}}, Bytes: bytes, Movable: movable, State: grants.Granted,
	})
	return s
}

func (s *scene) drain(gpuID string) *scene {
	s.Ledger.Drains = append(s.Ledger.Drains, grants.Drain{GPUID: gpuID})
	return s
}

// crowded has one overloaded GPU and an empty one. Moving b is best.
func crowded() layout {
	return layout{"n/0": {"a": {60, 30 * gib}, "b": {50, 10 * gib}}, "n/1": {}}
}

func on(gpuID string, change func(*events.Trend)) func(*events.Trend) {
	return func(t *events.Trend) {
		if t.Series[0].GPUID == gpuID {
			change(t)
		}
	}
}
