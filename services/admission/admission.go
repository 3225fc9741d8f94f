// Package admission grants GPU memory to jobs before they start.
//
// Replicas elect a leader. It answers every call, so that the queue has one order, and the others stand by.
// Safety does not depend on that election. Every grant is stored by compare-and-set before it is given,
// so even two replicas that both believe that they lead never grant the same bytes twice.
//
// If a decision cannot be stored, or too many events wait to be published, a call about a grant is answered
// as busy, and the caller sends it again.
package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

// The defaults of Config.
const (
	DefaultHeadroomBytes = 512 << 20
	DefaultLease         = 30 * time.Second
)

// Config sets up the service. Only Bus is required.
type Config struct {
	// Bus carries the calls and events, and stores the ledger.
	Bus *bus.Bus
	// Log gets the service's messages. Nil discards them.
	Log *slog.Logger
	// Ops gets its metrics and its readiness check.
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
	case (c.HeadroomBytes != nil && *c.HeadroomBytes < 0) || c.UserCapBytes < 0:
		return errors.New("the headroom and the cap for a user cannot be negative")
	case c.Lease != 0 && (c.Lease < decide.ShortestLease || c.Lease > decide.LongestLease):
		return fmt.Errorf("the lease is %v: give %v to %v", c.Lease, decide.ShortestLease, decide.LongestLease)
	}
	return nil
}

// decideSettings returns the settings for decisions, with their defaults filled in.
func (c Config) decideSettings() decide.Settings {
	settings := decide.Settings{
		HeadroomBytes: DefaultHeadroomBytes,
		UserCapBytes:  c.UserCapBytes,
		Pack:          c.Pack,
		Lease:         cmp.Or(c.Lease, DefaultLease),
	}
	if c.HeadroomBytes != nil {
		settings.HeadroomBytes = *c.HeadroomBytes
	}
	return settings
}

// service is one replica.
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
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Ops = cmp.Or(c.Ops, ops.New("admission"))

	host, _ := os.Hostname() // It only labels events.
	s := &service{
		Config:   c,
		settings: c.decideSettings(),
		source:   events.NewSource("admission/" + host),
	}
	s.metrics = newMetrics(c.Ops.Registry, &s.leading)
	c.Ops.Check("admission", s.checkAnswered)

	return c.Bus.Lead(ctx, "admission", s.lead)
}
