package decide

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	gib      = 1 << 30
	gpuBytes = int64(80 * gib)
)

// use is a workload's demand in percent, and its memory.
type use struct {
	percent float64
	bytes   int64
}

// layout holds the use of each workload on each GPU. A GPU is named <node>/<name> and has gpuBytes of memory.
type layout map[string]map[string]use

// scenario feeds one-minute windows to a fleet, and holds the input of its next round.
type scenario struct {
	*Fleet
	Round
	forecasts map[string]*forecast.State // by GPU id and workload
	editTrend func(*events.Trend)        // if set, changes each trend before it is observed
}

func newScenario(changes ...func(*Settings)) *scenario {
	settings := Defaults()
	for _, change := range changes {
		change(&settings)
	}
	return &scenario{
		Fleet:     NewFleet(settings),
		Round:     Round{Now: time.Unix(1_800_000_000, 0), Explain: true},
		forecasts: map[string]*forecast.State{},
	}
}

// play shows the fleet the same layout for some windows.
func (s *scenario) play(windows int, gpus layout) *scenario {
	for range windows {
		s.Now = s.Now.Add(time.Minute)
		for id, uses := range gpus {
			s.Observe(s.trend(id, uses))
		}
	}
	return s
}

// trend describes one GPU in the window that ends now: its own series first, and then its workloads' by name.
func (s *scenario) trend(gpuID string, uses map[string]use) *events.Trend {
	trend := &events.Trend{WindowMS: 60_000}
	trend.Node, _, _ = strings.Cut(gpuID, "/")
	trend.TimeUnixUS = s.Now.UnixMicro()

	var total use
	for _, u := range uses {
		total.percent += u.percent
		total.bytes += u.bytes
	}

	addSeries := func(workload *string, u use) {
		series := events.TrendSeries{
			GPUID:            gpuID,
			Workload:         workload,
			Coverage:         1,
			MeanPercent:      &u.percent,
			MemoryUsedBytes:  &u.bytes,
			MemoryPeakBytes:  &u.bytes,
			MemoryTotalBytes: new(gpuBytes),
		}
		key := gpuID + optional.OrZero(workload)
		if s.forecasts[key] == nil {
			s.forecasts[key] = new(forecast.State)
		}
		s.forecasts[key].Advance(&series, trend.TimeUnixUS, new(gpuBytes-total.bytes))
		trend.Series = append(trend.Series, series)
	}
	addSeries(nil, total)
	for _, name := range slices.Sorted(maps.Keys(uses)) {
		addSeries(&name, uses[name])
	}

	if s.editTrend != nil {
		s.editTrend(trend)
	}
	return trend
}

// moves lists the plan as "workload>target".
func (s *scenario) moves() (moves []string) {
	for _, move := range s.Plan(s.Round).Moves {
		moves = append(moves, move.Workload+">"+move.To)
	}
	return moves
}

// why returns the plan's reason for leaving a workload where it is.
func (s *scenario) why(workload string) string {
	for _, stay := range s.Plan(s.Round).Stays {
		if stay.Workload == workload {
			return stay.Why
		}
	}
	return "it moves"
}

// moved notes a move that was made some time ago.
func (s *scenario) moved(workload, from, to string, ago time.Duration) *scenario {
	s.Moves = append(s.Moves, Past{
		Workload: workload,
		From:     from,
		To:       to,
		Proposed: s.Now.Add(-ago),
		Ended:    s.Now.Add(-ago),
		Done:     true,
	})
	return s
}

func (s *scenario) grant(workload, gpuID string, bytes int64, movable bool) *scenario {
	s.Ledger.Grants = append(s.Ledger.Grants, grants.Grant{
		Workload: workload,
		GPUs:     []grants.GPU{{GPUID: gpuID}},
		Bytes:    bytes,
		Movable:  movable,
		State:    grants.Granted,
	})
	return s
}

func (s *scenario) drain(gpuID string) *scenario {
	s.happen(&events.Grant{Action: events.GrantDrained, GPUIDs: []string{gpuID}, UserName: "ops"})
	return s
}

// happen shows the fleet an event, a moment after all earlier ones.
func (s *scenario) happen(e events.Event) {
	s.Now = s.Now.Add(time.Microsecond)
	e.Head().TimeUnixUS = s.Now.UnixMicro()
	s.ObserveState(e, s.Now)
}

// crowded has one overloaded GPU and an empty one. Moving b is best.
func crowded() layout {
	return layout{"n/0": {"a": {60, 30 * gib}, "b": {50, 10 * gib}}, "n/1": {}}
}

// onGPU limits a change to the trends of one GPU.
func onGPU(gpuID string, change func(*events.Trend)) func(*events.Trend) {
	return func(trend *events.Trend) {
		if trend.Series[0].GPUID == gpuID {
			change(trend)
		}
	}
}

func hardwareFault(gpuID string, kind events.FaultKind) *events.Fault {
	return &events.Fault{GPUID: &gpuID, Kind: kind, Class: events.ClassHardware}
}
