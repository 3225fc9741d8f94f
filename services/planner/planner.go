// Package planner moves workloads between GPUs when that pays, and records why and with what outcome.
//
// Every replica follows the trends and faults, and the one that leads plans a round for each window. A move is
// stored before its target is reserved, and each step is stored before it is published or answered, so a
// successor carries on from any point. The choice itself is made in internal/decide, which the replay drives too.
package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const name = "planner"

// The defaults of a Config.
const (
	DefaultClaimTimeout = time.Minute
	DefaultMoveTimeout  = 10 * time.Minute
)

// Config describes the service. Only Bus is required. Give every replica the same.
type Config struct {
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service
	// Settings defaults to DefaultSettings.
	Settings *Settings
	// Execute reserves each move's target and offers the move to executors. Without it the planner only advises.
	Execute bool
	// ClaimTimeout is how long a move waits for an executor, and MoveTimeout how long it then waits for the report.
	ClaimTimeout, MoveTimeout time.Duration
}

// Check refuses a wrong setting or timeout by its name.
func (c Config) Check() error {
	for flag, d := range map[string]time.Duration{"claim-timeout": c.ClaimTimeout, "move-timeout": c.MoveTimeout} {
		if d != 0 && (d < 100*time.Millisecond || d > 10*time.Hour) {
			return fmt.Errorf("%s is %v: give 100ms to 10h", flag, d)
		}
	}
	if c.Settings == nil {
		return nil
	}
	return c.Settings.Check()
}

// service is what lasts from one spell of leadership to the next.
type service struct {
	Config
	view    *view
	metrics *metrics
	source  *events.Source
}

// Run plans whenever this replica leads, until ctx ends.
func Run(ctx context.Context, c Config) error {
	if c.Bus == nil {
		return errors.New("planner: Config.Bus is required")
	}
	if err := c.Check(); err != nil {
		return err
	}
	c.Log, c.Ops, c.Settings = cmp.Or(c.Log, slog.Default()), cmp.Or(c.Ops, ops.New(name)), cmp.Or(c.Settings, new(DefaultSettings()))
	c.ClaimTimeout, c.MoveTimeout = cmp.Or(c.ClaimTimeout, DefaultClaimTimeout), cmp.Or(c.MoveTimeout, DefaultMoveTimeout)
	s := &service{Config: c, view: newView(*c.Settings), metrics: newMetrics(c.Ops.Registry), source: events.NewSource(name)}
	c.Ops.Check("nats", c.Bus.Ready)
	c.Ops.Check("history", s.view.ready)
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.view.follow(ctx, c.Bus) })
	select {
	case <-s.view.caughtUp:
	case <-ctx.Done():
		return nil
	}
	// A leader that fails gives up its lease, and so has a new term when it reads the moves again.
	_ = retry.Until(ctx, func() error { return c.Bus.Lead(ctx, name, s.lead) }, func(err error) {
		c.Log.Warn("stepping down, to resume from the stored moves", "error", err)
	})
	return nil
}

type metrics struct {
	leader, open, gpus prometheus.Gauge
	round              prometheus.Histogram
	refused            prometheus.Counter
	steps              *prometheus.CounterVec
}

func newMetrics(registry *prometheus.Registry) *metrics {
	const prefix = "gpuyard_planner_"
	auto := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	return &metrics{
		leader: gauge("leader", "1 while this replica leads."),
		open:   gauge("open_moves", "Moves that are proposed or started."),
		gpus:   gauge("gpus", "GPUs that had a fresh trend in the last round."),
		round: auto.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "round_seconds", Help: "The time to decide a round.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		refused: auto.NewCounter(prometheus.CounterOpts{Name: prefix + "refused_total", Help: "Moves dropped because admission did not reserve the target."}),
		steps:   auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + "steps_total", Help: "Steps of moves."}, []string{"step", "cause"}),
	}
}
