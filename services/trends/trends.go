// Package trends sums up measurements as a trend for each GPU and workload in each window of event time.
//
// One replica leads and the others stand by. The leader reads the measurement stream in order, publishes each
// window as it closes, and then stores that node's state. A successor reads again from the oldest open window,
// and publishes the same events under the same ids. If it falls behind, the stream holds what is unread.
package trends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const name = "trends"

// Config describes the service. Only Bus is required.
type Config struct {
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service
	// Window is the time that one trend sums up. The default is a minute. Give every replica the same.
	Window time.Duration
	// Silence is how long a node must send nothing before its open window is closed as it is.
	// The default is two windows and two minutes. An import waits 10 seconds at most.
	Silence time.Duration
}

// Check refuses a window that the service cannot use.
func (c Config) Check() error {
	if w := c.Window; w != 0 && (w < 100*time.Millisecond || w > 24*time.Hour || w%time.Millisecond != 0) {
		return fmt.Errorf("window is %v: give whole milliseconds, from 100ms to 24h", w)
	}
	if c.Silence < 0 {
		return fmt.Errorf("silence is %v: give a positive span", c.Silence)
	}
	return nil
}

// Run publishes trends whenever this replica leads, until ctx ends.
func Run(ctx context.Context, c Config) error {
	if c.Bus == nil {
		return errors.New("trends: Config.Bus is required")
	}
	if err := c.Check(); err != nil {
		return err
	}
	c.Log, c.Ops = cmp.Or(c.Log, slog.Default()), cmp.Or(c.Ops, ops.New(name))
	c.Window = cmp.Or(c.Window, time.Minute)
	c.Silence = cmp.Or(c.Silence, 2*c.Window+2*time.Minute)
	c.Ops.Check("nats", c.Bus.Ready)
	m, source := newMetrics(c.Ops.Registry), events.NewSource(name)
	return c.Bus.Lead(ctx, name, func(ctx context.Context, _ uint64) error {
		m.leader.Set(1)
		defer m.leader.Set(0)
		defer c.Ops.Set("progress", nil)
		return retry.Until(ctx, func() error { return runSession(ctx, c, m, source) }, func(err error) {
			c.Ops.Set("progress", err)
			c.Log.Warn("cannot make trends; resuming from the stored state", "error", err)
		})
	})
}

type metrics struct {
	leader, tracks, lag prometheus.Gauge
	published, missed   prometheus.Counter
	measurements        *prometheus.CounterVec
}

func newMetrics(registry *prometheus.Registry) *metrics {
	auto := promauto.With(registry)
	gauge := func(name, help string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: "gpuyard_trends_" + name, Help: help})
	}
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: "gpuyard_trends_" + name, Help: help}
	}
	return &metrics{
		leader:    gauge("leader", "1 while this replica leads."),
		tracks:    gauge("nodes", "Nodes and imports that have an open window."),
		lag:       gauge("lag_seconds", "How long the measurement read last had waited in the stream."),
		published: auto.NewCounter(counter("published_total", "Trend events published.")),
		missed:    auto.NewCounter(counter("missed_total", "Measurements that the stream dropped before they were read.")),
		measurements: auto.NewCounterVec(counter("measurements_total",
			"Measurements read, by result: used, repeated (or its window had closed), invalid or over_limit."), []string{"result"}),
	}
}
