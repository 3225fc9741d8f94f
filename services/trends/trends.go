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

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const serviceName = "trends"

// Config describes the service. Only Bus is required.
type Config struct {
	// Bus is the connection to NATS.
	Bus *bus.Bus
	// Log defaults to slog's default logger.
	Log *slog.Logger
	// Ops takes the service's metrics and readiness checks. The default is one that nothing serves.
	Ops *ops.Service
	// Window is the time that one trend sums up. The default is a minute. Give every replica the same.
	Window time.Duration
	// Silence is how long a node must send nothing before its open window is closed as it is.
	// The default is two windows and two minutes. An import waits 10 seconds at most.
	Silence time.Duration
}

// Check refuses a window or a silence that the service cannot use.
func (c Config) Check() error {
	inRange := c.Window >= 100*time.Millisecond && c.Window <= 24*time.Hour
	wholeMilliseconds := c.Window%time.Millisecond == 0
	if c.Window != 0 && (!inRange || !wholeMilliseconds) {
		return fmt.Errorf("window is %v: give whole milliseconds, from 100ms to 24h", c.Window)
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

	c.Log = cmp.Or(c.Log, slog.Default())
	c.Ops = cmp.Or(c.Ops, ops.New(serviceName))
	c.Window = cmp.Or(c.Window, time.Minute)
	c.Silence = cmp.Or(c.Silence, 2*c.Window+2*time.Minute)

	c.Ops.Check("nats", c.Bus.Ready)
	m := newMetrics(c.Ops.Registry)
	source := events.NewSource(serviceName)

	return c.Bus.Lead(ctx, serviceName, func(ctx context.Context, _ uint64) error {
		return lead(ctx, c, m, source)
	})
}

// lead runs one session after another for as long as this replica leads.
func lead(ctx context.Context, c Config, m *metrics, source *events.Source) error {
	m.leader.Set(1)
	defer m.leader.Set(0)
	defer c.Ops.Set("progress", nil)

	run := func() error { return runSession(ctx, c, m, source) }
	return retry.Until(ctx, run, func(err error) {
		c.Ops.Set("progress", err)
		c.Log.Warn("cannot make trends; resuming from the stored state", "error", err)
	})
}
