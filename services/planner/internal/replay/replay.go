// Package replay runs the planner's deciding code over recorded demand, in virtual time.
//
// Demands on a GPU add up, and what exceeds the GPU is lost. A move that is decided after one sample
// holds from the next, and the workload loses its demand for as long as it is paused.
package replay

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

// Frame is the fleet's demand over one step, which ends at Time.
type Frame struct {
	Time    time.Time
	Label   string // the time as the source gives it, in seconds
	Step    time.Duration
	GPUs    []GPU
	Samples []Sample
}

// GPU is a device that was measured in a frame.
type GPU struct {
	ID        string
	Node      string
	Model     string
	Vendor    events.Vendor
	Simulated bool
	Bytes     int64 // its total memory
}

// Sample is one workload's demand in a frame.
type Sample struct {
	Workload string // empty for what no workload accounts for, which never moves
	Home     string // the GPU that it runs on unless the replay moves it
	Percent  float64
	Bytes    int64
}

// Move is a move that the replay made.
type Move struct {
	Label    string // of the frame after which it was decided
	Workload string
	To       string // a GPU id
}

// Simulation replays one policy.
type Simulation struct {
	Result
	// Moved, if set, is called with each move.
	Moved func(Move)

	settings   decide.Settings
	servedOnly bool // the planner sees only the demand that a GPU could serve
	fleet      *decide.Fleet
	past       []decide.Past
	lastFrame  time.Time
	gpus       map[string]*gpuState
	workloads  map[workloadKey]*workloadState
}

// gpuState is a GPU in the last frame that listed it.
type gpuState struct {
	GPU
	lastSeen  time.Time
	forecast  forecast.State
	workloads []*workloadState
	asked     float64 // its workloads' demand, in percent
	running   float64 // the same, less what their pauses lose
	usedBytes int64

	leaverPausedUntil time.Time     // a workload that has left it is paused until then
	emptyFor          time.Duration // how long it had been empty at the end of the frame
}

// workloadKey includes the home, because a recording can show one workload on several GPUs.
type workloadKey struct {
	workload string
	home     string
}

// workloadState is a workload's latest sample, and what the replay has done with the workload.
type workloadState struct {
	Sample
	lastSeen  time.Time
	forecast  forecast.State
	gpuID     string  // where it runs in the replay
	pauseLeft float64 // seconds
}

// New begins a replay. If served is set, the planner sees only the demand that a GPU could serve.
func New(settings decide.Settings, served bool) *Simulation {
	return &Simulation{
		Result:     Result{Policy: string(settings.Policy), FreedHours: map[string]float64{}},
		settings:   settings,
		servedOnly: served,
		fleet:      decide.NewFleet(settings),
		gpus:       map[string]*gpuState{},
		workloads:  map[workloadKey]*workloadState{},
	}
}

// Step plays a frame, shows it to the planner, and makes the planner's moves. Frames must come in order.
func (s *Simulation) Step(frame *Frame) {
	s.resetGPUs(frame)
	s.placeWorkloads(frame)

	for _, listed := range frame.GPUs {
		g := s.gpus[listed.ID]
		s.score(g)
		s.fleet.Observe(s.trend(frame, g))
	}
	if s.settings.Consolidate {
		s.countHeld(frame)
	}
	s.forget(frame)

	plan := s.fleet.Plan(decide.Round{Now: frame.Time, Moves: s.past, AllOptedIn: true})
	for _, move := range plan.Moves {
		s.move(frame, move)
	}
}

// resetGPUs starts each GPU of the frame empty. Only its forecast carries over.
func (s *Simulation) resetGPUs(frame *Frame) {
	for _, listed := range frame.GPUs {
		g := s.gpus[listed.ID]
		if g == nil {
			g = new(gpuState)
			s.gpus[listed.ID] = g
		}
		*g = gpuState{
			GPU:       listed,
			lastSeen:  frame.Time,
			forecast:  g.forecast,
			workloads: g.workloads[:0],

			leaverPausedUntil: g.leaverPausedUntil,
			emptyFor:          g.emptyFor,
		}
	}
}

// placeWorkloads puts each sample on the GPU where the replay has its workload. Under consolidation those that
// arrive come last, so that they find the others in place.
func (s *Simulation) placeWorkloads(frame *Frame) {
	var arrivals []*workloadState
	for _, sample := range frame.Samples {
		w, arrived := s.updateWorkload(frame, sample)
		if arrived && s.settings.Consolidate {
			arrivals = append(arrivals, w)
		} else {
			s.run(frame, w)
		}
	}

	for _, w := range arrivals {
		s.admit(frame, w)
		s.run(frame, w)
	}
	s.lastFrame = frame.Time
}

// run adds a workload to its GPU, and counts what its pause loses.
func (s *Simulation) run(frame *Frame, w *workloadState) {
	g := s.gpuIn(frame, w.gpuID)
	if g == nil {
		return
	}

	pausedShare := min(w.pauseLeft/frame.Step.Seconds(), 1)
	w.pauseLeft = max(w.pauseLeft-frame.Step.Seconds(), 0)
	s.Demand += w.Percent
	s.Lost += w.Percent * pausedShare

	g.workloads = append(g.workloads, w)
	g.usedBytes += w.Bytes
	g.asked += w.Percent
	g.running += w.Percent * (1 - pausedShare)
}

// updateWorkload takes in a sample. A workload that is new, or whose GPU is not in the frame, runs on its home GPU.
// It has arrived if the last frame did not have it.
func (s *Simulation) updateWorkload(frame *Frame, sample Sample) (w *workloadState, arrived bool) {
	key := workloadKey{workload: sample.Workload, home: sample.Home}
	w = s.workloads[key]
	if w == nil {
		w = new(workloadState)
		s.workloads[key] = w
	}

	arrived = !w.lastSeen.Equal(s.lastFrame)
	w.Sample = sample
	w.lastSeen = frame.Time
	if s.gpuIn(frame, w.gpuID) == nil {
		w.gpuID = sample.Home
	}
	return w, arrived
}

// gpuIn returns a GPU if the frame lists it, and otherwise nil.
func (s *Simulation) gpuIn(frame *Frame, id string) *gpuState {
	if g := s.gpus[id]; g != nil && g.lastSeen.Equal(frame.Time) {
		return g
	}
	return nil
}

// score adds one frame of one GPU to the result.
func (s *Simulation) score(g *gpuState) {
	s.Lost += max(g.running-100, 0)
	s.Overloaded += max(g.running-100*s.settings.OverloadThreshold, 0)
	if g.usedBytes > g.Bytes {
		s.OverCapacity++
	}
}

// trend is what the trends service would publish if the frame were the GPU's one sample of a window.
func (s *Simulation) trend(frame *Frame, g *gpuState) *events.Trend {
	scale := 1.0
	if s.servedOnly && g.asked > 100 {
		scale = 100 / g.asked
	}

	trend := &events.Trend{
		Envelope: events.Envelope{TimeUnixUS: frame.Time.UnixMicro(), Simulated: g.Simulated},
		Node:     g.Node,
		WindowMS: frame.Step.Milliseconds(),
		Series:   make([]events.TrendSeries, 0, len(g.workloads)+1),
	}
	addSeries := func(workload *string, percent float64, bytes int64, state *forecast.State) {
		series := events.TrendSeries{
			GPUID:            g.ID,
			Workload:         workload,
			Vendor:           g.Vendor,
			Name:             &g.Model,
			Coverage:         1,
			MeanPercent:      new(percent * scale),
			MemoryUsedBytes:  &bytes,
			MemoryPeakBytes:  &bytes,
			MemoryTotalBytes: &g.Bytes,
		}
		state.Advance(&series, trend.TimeUnixUS, new(g.Bytes-g.usedBytes))
		trend.Series = append(trend.Series, series)
	}

	addSeries(nil, g.asked, g.usedBytes, &g.forecast)
	for _, w := range g.workloads {
		if w.Workload != "" {
			addSeries(&w.Workload, w.Percent, w.Bytes, &w.forecast)
		}
	}
	return trend
}

// forget drops what is too old to affect a decision. A workload that was moved is kept, in case it runs again.
func (s *Simulation) forget(frame *Frame) {
	keepFor := s.settings.Memory(frame.Step)
	s.past = slices.DeleteFunc(s.past, func(p decide.Past) bool { return frame.Time.Sub(p.Ended) > keepFor })
	s.fleet.Forget(frame.Time)

	for key, w := range s.workloads {
		if w.gpuID == key.home && frame.Time.Sub(w.lastSeen) > keepFor {
			delete(s.workloads, key)
		}
	}
}

// move makes a planned move at once. It refuses one whose workload or target is gone, or that does not fit.
func (s *Simulation) move(frame *Frame, move decide.Move) {
	from := s.gpuIn(frame, move.From)
	to := s.gpuIn(frame, move.To)
	var w *workloadState
	if from != nil {
		w = from.workload(move.Workload)
	}

	made := w != nil && to != nil && to.usedBytes+w.Bytes <= to.Bytes
	s.past = append(s.past, decide.Past{
		Workload: move.Workload,
		From:     move.From,
		To:       move.To,
		Proposed: frame.Time,
		Ended:    frame.Time,
		Done:     made,
	})
	if !made {
		s.Refused++
		return
	}

	from.usedBytes -= w.Bytes
	to.usedBytes += w.Bytes
	w.gpuID = move.To
	w.pauseLeft = s.settings.PauseSeconds(w.Bytes)
	if resumes := frame.Time.Add(time.Duration(w.pauseLeft * float64(time.Second))); resumes.After(from.leaverPausedUntil) {
		from.leaverPausedUntil = resumes
	}

	s.Moves++
	if s.Moved != nil {
		s.Moved(Move{Label: frame.Label, Workload: move.Workload, To: move.To})
	}
}

// workload returns one of the GPU's workloads, or nil.
func (g *gpuState) workload(name string) *workloadState {
	for _, w := range g.workloads {
		if w.Workload == name {
			return w
		}
	}
	return nil
}
