package producer

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/drm"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
	"github.com/gpuyard/gpuyard/services/producer/internal/kube"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// xidWindow, and two intervals, is how far apart NVML and the kernel log may tell of the same XID.
const xidWindow = 10 * time.Second

// node measures a real machine.
type node struct {
	Config
	out     *output
	sources *sources
	kernel  *kernlog.Reader // nil if off
	owners  *owner.Resolver
	tracker *health.Tracker

	expectNVML bool // so its absence is worth a warning, though other cards answer
	lastTick   time.Time
	lastView   owner.View
	problems   map[string]string // the last that was logged, by subject
}

func newNode(c Config, out *output) *node {
	n := &node{Config: c, out: out, sources: newSources(c), owners: newResolver(c, min(c.Interval, time.Second)), problems: map[string]string{}}
	if c.KernelLog != "" && c.Source != SourceDRM {
		n.kernel = kernlog.New(c.KernelLog, proc.FS(c.ProcRoot))
	}
	n.tracker, n.expectNVML = n.loadState(), c.NVMLLibrary != nvml.DefaultLibrary || drm.HasNVIDIA(c.SysfsRoot)
	return n
}

func newResolver(c Config, wait time.Duration) *owner.Resolver {
	config := owner.Config{Node: c.Node, Proc: proc.FS(c.ProcRoot), DockerSocket: c.DockerSocket, KubeletSocket: c.KubeletSocket,
		Labels: c.WorkloadLabels, Refresh: c.refresh(), Wait: wait}
	if c.KubeletSocket != "" {
		config.API = kube.InCluster(c.Node)
	}
	return owner.New(config)
}

func (n *node) close() {
	n.sources.close()
	n.owners.Close()
	if n.kernel != nil {
		n.kernel.Close()
	}
	n.saveState()
}

// tick measures and publishes once. It returns why nothing answered, if nothing did.
func (n *node) tick(ctx context.Context) error {
	r := n.sources.read(ctx, time.Now())
	if ctx.Err() != nil {
		return nil // the reading was cut short, and its silent cards are not lost
	}
	now := time.Now()
	cards := n.tracker.Complete(r.Cards, r.outages())
	faults := n.tracker.XIDs(n.Node, now, xidWindow+2*n.Interval, cards, n.kernelLines(now), r.XIDs)
	statuses, changes := n.tracker.Observe(now, cards)
	view := n.owners.Resolve(ctx, now, cardsOf(statuses))
	n.saveState() // just before the faults go out, so that a restart gives an XID the same time
	for _, f := range append(faults, changes...) {
		n.report(f, view)
	}
	if len(statuses) > 0 {
		n.publish(now, statuses, view)
	}
	problem := n.review(r, cards)
	n.lastTick, n.lastView = now, view
	return problem
}

func cardsOf(statuses []health.Status) []card.Card {
	cards := make([]card.Card, len(statuses))
	for i, s := range statuses {
		cards[i] = s.Card
	}
	return cards
}

func (n *node) kernelLines(now time.Time) []kernlog.XID {
	if n.kernel == nil {
		return nil
	}
	lines, err := n.kernel.Poll(now)
	n.note("cannot read the kernel log, so XIDs come from NVML alone", err)
	return lines
}

func (n *node) report(f health.Fault, view owner.View) {
	e := &events.Fault{Envelope: n.out.source.Next(events.TypeFault, f.Time), Node: n.Node,
		GPUID: new(n.Node + "/" + proc.Text(f.Card)), Kind: f.Kind, Class: f.Class, Code: f.Code, Detail: f.Detail}
	if f.ID != "" {
		e.ID = f.ID
	}
	if f.PID != 0 {
		e.ProcessID = new(int64(f.PID))
	}
	// An XID often ends its process, which the last tick still knew. The PID of an older line may be another's by now.
	for _, known := range []owner.View{view, n.lastView} {
		if p := known.Processes[f.PID]; p != nil && time.Since(f.Time) < xidWindow+2*n.Interval {
			e.Workload = new(p.Workload)
		}
	}
	level := slog.LevelInfo
	if f.Class == events.ClassHardware {
		level = slog.LevelWarn
	}
	n.Log.Log(context.Background(), level, "fault", "gpu", *e.GPUID, "kind", f.Kind, "class", f.Class, "detail", f.Detail)
	n.out.send(e, metrics.Extras{})
}

func (n *node) publish(now time.Time, statuses []health.Status, view owner.View) {
	// A late tick stands for the time since the last, but not for a suspend.
	interval := n.Interval
	if !n.lastTick.IsZero() {
		interval = min(now.Sub(n.lastTick), n.Interval+time.Minute)
	}
	m, extras := record(n.Node, max(interval, time.Millisecond), statuses, view)
	n.note("leaving out the smallest processes", trim(m))
	m.Envelope = n.out.source.Next(events.TypeMeasurement, now)
	n.out.send(m, extras)
}

var errNoAnswer = errors.New("no GPU answers")

// review logs what has changed among the problems, and sets readiness.
func (n *node) review(r reading, cards []card.Card) error {
	problem := r.problem(n.Config)
	if len(cards) > 0 {
		if problem = errNoAnswer; slices.ContainsFunc(cards, func(c card.Card) bool { return c.Silence == "" }) {
			problem = nil
		}
	}
	n.Ops.Set("gpus", problem)
	if errors.Is(problem, ErrNoGPU) && !n.WaitForGPU && n.lastTick.IsZero() {
		return problem // and Run ends with it
	}
	n.note("not measuring", problem)
	if len(cards) > 0 && (!nvml.Absent(r.nvmlErr) || n.expectNVML) {
		n.note("cannot read NVIDIA cards", r.nvmlErr)
	}
	for _, source := range n.owners.Sources() {
		n.note("cannot ask "+source.Name+" for owners and allocations", source.Err)
	}
	if n.sources.nvml != nil {
		n.sources.nvml.Search(slices.ContainsFunc(cards, func(c card.Card) bool { return c.Vendor == card.NVIDIA && c.Silence == card.Lost }))
	}
	return problem
}

// note logs a problem when it begins, changes or ends.
func (n *node) note(subject string, problem error) {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	if last := n.problems[subject]; text != last && text != "" {
		n.Log.Warn(subject, "error", problem)
	} else if text != last {
		n.Log.Info("no longer: " + subject)
	}
	n.problems[subject] = text
}
