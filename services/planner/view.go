package planner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const (
	defaultWindow = time.Minute
	// oldestFault is the age at which a fault is history. One that lasts shows in the GPU's health and in admission's drains.
	oldestFault = 5 * time.Minute
	// longestGather is how long a round waits, after a window's first trend, for those of the other nodes.
	longestGather = 10 * time.Second
)

// view is the fleet as the streams tell it, and when a round is next due.
type view struct {
	history  int
	caughtUp chan struct{}

	mu       sync.Mutex
	fleet    *decide.Fleet
	due      time.Time
	planned  time.Time // when the last round began
	forgotAt time.Time
}

func newView(settings Settings) *view {
	return &view{history: settings.HistoryWindowSize, caughtUp: make(chan struct{}), fleet: decide.NewFleet(settings)}
}

func (v *view) ready(context.Context) error {
	select {
	case <-v.caughtUp:
		return nil
	default:
		return errors.New("still reading the recent trends")
	}
}

// follow reads as far back as the history reaches, so that a restart forgets nothing.
func (v *view) follow(ctx context.Context, b *bus.Bus) {
	window := defaultWindow
	_ = retry.Until(ctx, func() (err error) { window, err = lastWindow(ctx, b); return err }, nil)
	b.Follow(ctx, bus.View{
		Types: []events.Type{events.TypeTrend, events.TypeFault, events.TypeGrant}, Live: true,
		Since:    time.Now().Add(-max(window*time.Duration(v.history+1), oldestFault)),
		CaughtUp: func() { close(v.caughtUp) },
	}, func(e events.Event) { v.observe(e, time.Now()) })
}

// lastWindow returns the window of the newest trend, or the default if there is none.
func lastWindow(ctx context.Context, b *bus.Bus) (time.Duration, error) {
	state, err := b.State(ctx, bus.Trends)
	if err != nil || state.Messages == 0 {
		return defaultWindow, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var last *jetstream.RawStreamMsg
	stream, err := b.JetStream().Stream(ctx, string(bus.Trends))
	if err == nil {
		last, err = stream.GetMsg(ctx, state.LastSequence)
	}
	if err == nil {
		e, _ := events.Unmarshal(last.Data, last.Header.Get("Content-Type"))
		if t, ok := e.(*events.Trend); ok && t.WindowMS > 0 && t.WindowMS <= 86_400_000 {
			return time.Duration(t.WindowMS) * time.Millisecond, nil
		}
	}
	return defaultWindow, nil
}

func (v *view) observe(e events.Event, now time.Time) {
	age := now.Sub(e.Head().Time())
	v.mu.Lock()
	defer v.mu.Unlock()
	switch e := e.(type) {
	case *events.Trend:
		if age >= -fleet.MaxSkew {
			v.fleet.Observe(e)
			v.afterTrend(now)
		}
	case *events.Fault:
		if e.Kind == events.FaultRecovered || e.Class == events.ClassHardware && age >= -fleet.MaxSkew && age <= oldestFault {
			v.fleet.ObserveFault(e)
			v.wakeBy(now)
		}
	case *events.Grant:
		v.observeGrant(e, now)
	}
}

func (v *view) observeGrant(e *events.Grant, now time.Time) {
	switch e.Action {
	case events.GrantUndrained:
		for _, id := range e.GPUIDs {
			v.fleet.ClearFault(id)
		}
		v.wakeBy(now)
	case events.GrantDrained:
		v.wakeBy(now)
	}
}

// afterTrend asks for a round once the window's other trends have had time to come.
func (v *view) afterTrend(now time.Time) {
	window := v.fleet.Window()
	if now.Sub(v.planned) > window/2 {
		v.wakeBy(now.Add(min(window/4, longestGather)))
	}
	if now.Sub(v.forgotAt) > max(window, time.Second) && v.ready(context.Background()) == nil {
		v.fleet.Forget(now)
		v.forgotAt = now
	}
}

// wakeBy brings the next round forward. A storm of faults still leaves a pause between rounds.
func (v *view) wakeBy(t time.Time) {
	if soonest := v.planned.Add(min(v.fleet.Window()/2, time.Second)); t.Before(soonest) {
		t = soonest
	}
	if t.Before(v.due) {
		v.due = t
	}
}

// wake asks for a round soon.
func (v *view) wake() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.wakeBy(time.Now())
}

// takeTurn reports whether a round is due, and if so notes that it has begun.
func (v *view) takeTurn(now time.Time) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.fleet.Window() == 0 || now.Before(v.due) {
		return false
	}
	v.planned, v.due = now, now.Add(v.fleet.Window()*3/2)
	return true
}

// with runs use while no event changes the fleet.
func (v *view) with(use func(*decide.Fleet)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	use(v.fleet)
}

// window is that of the latest trend.
func (v *view) window() (window time.Duration) {
	v.with(func(f *decide.Fleet) { window = f.Window() })
	if window == 0 {
		return defaultWindow
	}
	return window
}
