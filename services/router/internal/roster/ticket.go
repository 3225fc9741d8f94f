package roster

import (
	"context"
	"errors"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
)

// The ways in which Acquire fails, besides the end of its context.
var (
	ErrQueueFull    = errors.New("the queue is full")
	ErrQueueTimeout = errors.New("the wait in the queue is over its limit")
	ErrNoWorker     = errors.New("no worker is in service")
)

// Ticket is one attempt at placing a request. The caller fills in Request, and reads the rest after Acquire.
type Ticket struct {
	decide.Request

	// Ranks names Decision.Candidates, so the first is where the request goes. It is empty if it goes nowhere.
	Ranks []Rank
	// Entered is when it began to wait, and zero if it did not. Released is zero if it never was.
	Entered, Released time.Time
	// GPUs, Simulated and SGLang describe the chosen worker.
	GPUs              []string
	Simulated, SGLang bool
	// Alive ends if the worker stops answering altogether.
	Alive context.Context

	roster *Roster
	pool   *pool
	ready  chan struct{} // made only if it has to wait
}

// Acquire waits until the pool releases the ticket. After success, the caller must call Finish.
func (r *Roster) Acquire(ctx context.Context, role string, t *Ticket) error {
	t.roster, t.pool, t.OnRelease = r, r.pools[role], t.release
	err := t.submit()
	if err == nil && t.ready != nil {
		err = t.wait(ctx)
	}
	if err == nil && len(t.Ranks) == 0 {
		return ErrNoWorker
	}
	return err
}

func (t *Ticket) submit() error {
	r := t.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	entered := time.Now()
	t.pool.Submit(&t.Request, r.now())
	r.dispatch(t.pool)
	switch {
	case t.Decision.Held == "":
	case t.pool.Waiting() > r.config.MaxQueue:
		t.pool.Finish(&t.Request, false, r.now())
		return ErrQueueFull
	default:
		t.Entered, t.ready = entered, make(chan struct{})
	}
	return nil
}

// release runs under the roster's lock.
func (t *Ticket) release() {
	if t.ready != nil {
		defer close(t.ready)
	}
	if t.Decision.Engine == nil {
		return
	}
	t.Released, t.Ranks = time.Now(), make([]Rank, len(t.Decision.Candidates))
	for i, c := range t.Decision.Candidates {
		t.Ranks[i] = t.roster.ranks[c.Engine]
	}
	w := t.Ranks[0].Worker
	t.GPUs, t.Simulated, t.SGLang, t.Alive = w.hardware.GPUs, w.health.Simulated, w.health.SGLang, w.alive
}

func (t *Ticket) wait(ctx context.Context) (err error) {
	timer := time.NewTimer(t.roster.config.QueueTimeout)
	defer timer.Stop()
	select {
	case <-t.ready:
		return nil
	case <-timer.C:
		err = ErrQueueTimeout
	case <-ctx.Done():
		err = ctx.Err()
	}
	t.roster.change(t.pool, func() {
		select {
		case <-t.ready: // released just in time
			err = nil
		default:
			t.pool.Finish(&t.Request, false, t.roster.now())
		}
	})
	return err
}

// Engines lists every rank of the chosen worker, for a retry to avoid.
func (t *Ticket) Engines() []*decide.Engine { return t.Ranks[0].Worker.engines }

// FirstToken reports that the prefill has ended.
func (t *Ticket) FirstToken() {
	t.roster.change(t.pool, func() { t.pool.FirstToken(&t.Request, t.roster.now()) })
}

// Result is how an attempt ended.
type Result int

// The results.
const (
	// Served means that the worker took the request, and so has cached its prompt.
	Served Result = iota
	// Dropped means that the request was withdrawn or refused, through no fault of the worker.
	Dropped
	// Failed counts against the worker.
	Failed
)

// Finish ends the attempt. Call it once.
func (t *Ticket) Finish(result Result) {
	t.roster.change(t.pool, func() {
		t.pool.Finish(&t.Request, result == Served, t.roster.now())
		if result != Dropped {
			t.Ranks[0].Worker.tally(result == Failed)
		}
	})
}
