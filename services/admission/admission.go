// Package admission grants GPU memory to jobs before they start.
//
// Replicas take turns through a lease: one answers, so that the queue has one order, and the others
// stand by. Safety does not rest on that lease. Every grant is stored by compare-and-set before it is
// given, so even two replicas that both believe that they lead never grant the same bytes twice.
package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

// The defaults of Config.
const (
	DefaultHeadroomBytes = 512 << 20
	DefaultLease         = 30 * time.Second
)

const (
	sweepPeriod = 250 * time.Millisecond
	// deafAfter is the pause between two sweeps that shows the process itself to have been stopped.
	deafAfter = 3 * time.Second
)

// Config sets up the service. Only Bus is required.
type Config struct {
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service

	// HeadroomBytes is kept free on each GPU. Nil means DefaultHeadroomBytes.
	HeadroomBytes *int64
	// UserCapBytes is the most that one user may hold across the fleet. Zero means no cap.
	UserCapBytes int64
	// Pack chooses the GPU that fits best, not the least busy one.
	Pack bool
	// Lease is how long a grant lasts without a renewal. Zero means DefaultLease.
	Lease time.Duration
}

// Check says what is wrong with the settings, if anything.
func (c Config) Check() error {
	switch {
	case c.HeadroomBytes != nil && *c.HeadroomBytes < 0 || c.UserCapBytes < 0:
		return errors.New("the headroom and the cap for a user cannot be negative")
	case c.Lease != 0 && (c.Lease < decide.ShortestLease || c.Lease > decide.LongestLease):
		return fmt.Errorf("the lease is %v: give %v to %v", c.Lease, decide.ShortestLease, decide.LongestLease)
	}
	return nil
}

type service struct {
	Config
	settings decide.Settings
	source   *events.Source
	metrics  *metrics
	leading  atomic.Pointer[ledger.Ledger] // nil while it stands by
}

// Run serves until ctx ends.
func Run(ctx context.Context, c Config) error {
	if err := c.Check(); err != nil {
		return err
	}
	c.Log, c.Ops = cmp.Or(c.Log, slog.New(slog.DiscardHandler)), cmp.Or(c.Ops, ops.New("admission"))
	host, _ := os.Hostname() // it only labels events
	s := &service{Config: c, source: events.NewSource("admission/" + host), settings: decide.Settings{
		HeadroomBytes: *cmp.Or(c.HeadroomBytes, new(int64(DefaultHeadroomBytes))),
		UserCapBytes:  c.UserCapBytes, Pack: c.Pack, Lease: cmp.Or(c.Lease, DefaultLease),
	}}
	s.metrics = newMetrics(c.Ops.Registry, &s.leading)
	c.Ops.Check("admission", s.answered)
	return c.Bus.Lead(ctx, "admission", s.lead)
}

// lead serves for one term. It begins from the stored ledger and the streams, and keeps nothing for the next.
func (s *service) lead(ctx context.Context, _ uint64) error {
	var l *ledger.Ledger
	if retry.Until(ctx, func() (err error) { l, err = s.open(ctx); return err }, s.warn("cannot read the ledger")) != nil {
		return nil //nolint:nilerr // the term is over
	}
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	defer work.Wait()
	defer cancel()

	caughtUp := make(chan struct{})
	work.Go(func() { s.follow(ctx, l, func() { close(caughtUp) }) })
	work.Go(func() { s.publish(ctx, l) })
	select {
	case <-caughtUp:
	case <-ctx.Done():
		return nil
	}
	stop, err := s.serve(ctx, l)
	if err != nil {
		return err
	}
	s.leading.Store(l)
	s.sweep(ctx, l)
	s.leading.Store(nil)
	stop()
	s.finish(ctx, l)
	return nil
}

func (s *service) open(ctx context.Context) (*ledger.Ledger, error) {
	store, err := ledger.OpenBucket(ctx, s.Bus)
	if err != nil {
		return nil, err
	}
	return ledger.Open(ctx, ledger.Config{
		Settings: s.settings, Source: s.source, Store: store, Publish: s.Bus.Publish, Now: time.Now, Log: s.Log,
	})
}

func (s *service) follow(ctx context.Context, l *ledger.Ledger, caughtUp func()) {
	view := bus.View{Types: []events.Type{events.TypeMeasurement, events.TypeFault}, Since: time.Now().Add(-fleet.WarmUp), Live: true, CaughtUp: caughtUp}
	s.Bus.Follow(ctx, view, func(e events.Event) {
		l.Note(func(b *decide.State, now time.Time) { b.Observe(e, now) })
	})
}

func (s *service) publish(ctx context.Context, l *ledger.Ledger) {
	for ctx.Err() == nil {
		select {
		case <-l.Posted():
			_ = retry.Until(ctx, func() error { return s.flush(ctx, l) }, s.warn("cannot publish; the ledger keeps the events"))
		case <-ctx.Done():
		}
	}
}

func (s *service) flush(ctx context.Context, l *ledger.Ledger) error {
	published, err := l.Flush(ctx)
	for _, e := range published {
		if g, ok := e.(*events.Grant); ok {
			s.metrics.count(g)
			s.Log.Debug(g.Action, "grant", g.GrantID, "workload", g.Workload, "gpus", g.GPUIDs, "reason", g.Reason)
		}
	}
	return err
}

// sweep ends leases on time. Time in which the service could not hear renewals does not count against them.
func (s *service) sweep(ctx context.Context, l *ledger.Ledger) {
	var last time.Time
	var failure string
	retry.Every(ctx, sweepPeriod, func() {
		if time.Since(last) > deafAfter || s.Bus.Ready(ctx) != nil {
			l.Note((*decide.State).ExtendLeases)
		}
		last = time.Now()
		l.Note((*decide.State).Sweep)
		if err := l.Tidy(ctx); err != nil && ctx.Err() == nil && err.Error() != failure {
			failure = err.Error()
			s.Log.Warn("cannot store the ledger; trying again", "error", err)
		}
	})
}

// finish publishes what a stopping leader has stored, so that the record need not wait for the next one.
func (s *service) finish(ctx context.Context, l *ledger.Ledger) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if s.flush(ctx, l) == nil {
		_ = l.Tidy(ctx) // the next leader repeats the events, and the stream drops the repeats
	}
}

func (s *service) warn(what string) func(error) {
	return func(err error) { s.Log.Warn(what, "error", err) }
}
