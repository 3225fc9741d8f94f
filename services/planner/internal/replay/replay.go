// Package replay runs the planner's deciding code over recorded demand, in virtual time.
//
// Demands on a GPU add up, and what exceeds the GPU is lost. A move that is decided after one sample
// holds from the next, and the workload loses its demand for as long as it is paused.
package replay

import (
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/forecast"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

// Frame is the fleet's demand over one step, which ends at Time.
type Frame struct {
	Time    time.Time
	Label   string // the time as the source wrote it
	Step    time.Duration
	GPUs    []GPU
	Samples []Sample
}

// GPU is a device that was measured in a frame.
type GPU struct {
	ID, Node, Model string
	Vendor          events.Vendor
	Simulated       bool
	Bytes           int64
}

// Sample is one workload's demand in a frame.
type Sample struct {
	Workload string // empty for what no workload accounts for, which never moves
	Home     string // the GPU that it runs on unless the replay moves it
	Percent  float64
	Bytes    int64
}

// Result sums up a replay.
type Result struct {
	Policy string
	// Demand, Lost and Overloaded add up percent of a GPU over the frames. Overloaded is the load above the overload threshold.
	Demand, Lost, Overloaded float64
	Moves, Refused           int
	// OverCapacity counts the frames of each GPU in which its memory was overfull.
	OverCapacity int
}

// Move is a move that the replay made.
type Move struct{ Label, Workload, To string }

// Simulation replays one policy.
type Simulation struct {
	Result
	// Moved, if set, hears of each move.
	Moved func(Move)

	settings decide.Settings
	served   bool
	fleet    *decide.Fleet
	past     []decide.Past
	gpus     map[string]*gpu
	jobs     map[jobKey]*job
}

type gpu struct {
	GPU
	time           time.Time // of the last frame that listed it
	smooth         forecast.State
	jobs           []*job
	asked, running float64 // percent, with and without what pauses lose
	used           int64
}

type jobKey struct{ workload, home string }

type job struct {
	Sample
	at     string
	time   time.Time
	paused float64 // seconds to go
	smooth forecast.State
}

// New begins a replay. If served is set, the planner sees only the demand that a GPU could serve.
func New(settings decide.Settings, served bool) *Simulation {
	return &Simulation{
		Result: Result{Policy: string(settings.Policy)}, settings: settings, served: served,
		fleet: decide.NewFleet(settings), gpus: map[string]*gpu{}, jobs: map[jobKey]*job{},
	}
}

// Step plays a frame, shows it to the planner, and makes the planner's moves. Frames must come in order.
func (s *Simulation) Step(f *Frame) {
	s.place(f)
	for _, listed := range f.GPUs {
		g := s.gpus[listed.ID]
		s.Lost += max(g.running-100, 0)
		s.Overloaded += max(g.running-100*s.settings.OverloadThreshold, 0)
		if g.used > g.Bytes {
			s.OverCapacity++
		}
		s.fleet.Observe(s.trend(f, g))
	}
	s.forget(f)
	for _, m := range s.fleet.Plan(decide.Round{Now: f.Time, Moves: s.past, AllOptedIn: true}).Moves {
		s.move(f, m)
	}
}

func (s *Simulation) place(f *Frame) {
	for _, listed := range f.GPUs {
		g := s.gpus[listed.ID]
		if g == nil {
			g = new(gpu)
			s.gpus[listed.ID] = g
		}
		*g = gpu{GPU: listed, time: f.Time, smooth: g.smooth, jobs: g.jobs[:0]}
	}
	for _, sample := range f.Samples {
		j := s.job(f, sample)
		if g := s.present(f, j.at); g != nil {
			stopped := min(j.paused/f.Step.Seconds(), 1)
			j.paused = max(j.paused-f.Step.Seconds(), 0)
			s.Demand, s.Lost = s.Demand+j.Percent, s.Lost+j.Percent*stopped
			g.jobs, g.used = append(g.jobs, j), g.used+j.Bytes
			g.asked, g.running = g.asked+j.Percent, g.running+j.Percent*(1-stopped)
		}
	}
}

func (s *Simulation) job(f *Frame, sample Sample) *job {
	key := jobKey{sample.Workload, sample.Home}
	j := s.jobs[key]
	if j == nil {
		j = new(job)
		s.jobs[key] = j
	}
	if j.Sample, j.time = sample, f.Time; s.present(f, j.at) == nil {
		j.at = sample.Home
	}
	return j
}

func (s *Simulation) present(f *Frame, id string) *gpu {
	if g := s.gpus[id]; g != nil && g.time.Equal(f.Time) {
		return g
	}
	return nil
}

// trend is what the trends service would publish if the frame were the GPU's one sample of a window.
func (s *Simulation) trend(f *Frame, g *gpu) *events.Trend {
	scale := 1.0
	if s.served && g.asked > 100 {
		scale = 100 / g.asked
	}
	t := &events.Trend{Node: g.Node, WindowMS: f.Step.Milliseconds(), Series: make([]events.TrendSeries, 0, len(g.jobs)+1)}
	t.TimeUnixUS, t.Simulated = f.Time.UnixMicro(), g.Simulated
	add := func(workload *string, percent float64, bytes int64, smooth *forecast.State) {
		series := events.TrendSeries{
			GPUID: g.ID, Workload: workload, Coverage: 1, MeanPercent: new(percent * scale),
			MemoryUsedBytes: &bytes, MemoryPeakBytes: &bytes, MemoryTotalBytes: &g.Bytes, Vendor: g.Vendor, Name: &g.Model,
		}
		smooth.Advance(&series, t.TimeUnixUS, new(g.Bytes-g.used))
		t.Series = append(t.Series, series)
	}
	add(nil, g.asked, g.used, &g.smooth)
	for _, j := range g.jobs {
		if j.Workload != "" {
			add(&j.Workload, j.Percent, j.Bytes, &j.smooth)
		}
	}
	return t
}

func (s *Simulation) forget(f *Frame) {
	kept := s.settings.Memory(f.Step)
	s.past = slices.DeleteFunc(s.past, func(p decide.Past) bool { return f.Time.Sub(p.Ended) > kept })
	s.fleet.Forget(f.Time)
	for key, j := range s.jobs {
		if j.at == key.home && f.Time.Sub(j.time) > kept {
			delete(s.jobs, key)
		}
	}
}

func (s *Simulation) move(f *Frame, m decide.Move) {
	from, to := s.present(f, m.From), s.present(f, m.To)
	i := -1
	if from != nil {
		i = slices.IndexFunc(from.jobs, func(j *job) bool { return j.Workload == m.Workload })
	}
	made := i >= 0 && to != nil && to.used+from.jobs[i].Bytes <= to.Bytes
	s.past = append(s.past, decide.Past{Workload: m.Workload, From: m.From, To: m.To, Proposed: f.Time, Ended: f.Time, Done: made})
	if !made {
		s.Refused++
		return
	}
	j := from.jobs[i]
	from.used, to.used = from.used-j.Bytes, to.used+j.Bytes
	j.at, j.paused = m.To, s.settings.PauseSeconds(j.Bytes)
	if s.Moves++; s.Moved != nil {
		s.Moved(Move{Label: f.Label, Workload: m.Workload, To: m.To})
	}
}

// LostPercent is the share of all demand that was lost. It is NaN if there was none.
func (r Result) LostPercent() float64 { return share(r.Lost, r.Demand) }

// OverloadedPercent is the share of all demand that lay above the overload threshold. It is NaN if there was none.
func (r Result) OverloadedPercent() float64 { return share(r.Overloaded, r.Demand) }

func share(part, whole float64) float64 {
	if whole == 0 {
		return math.NaN()
	}
	return 100 * part / whole
}
