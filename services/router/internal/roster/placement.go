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

// Placement is one attempt at placing a request. The caller fills in Request, and reads the rest after Acquire.
type Placement struct {
	decide.Request

	// Ranks has the worker and rank of each of Decision.Candidates, so the first is
	// where the request goes. It is empty if no worker could take the request.
	Ranks []Rank
	// Entered is when the request began to wait, and zero if it did not wait.
	Entered time.Time
	// Released is when it was given a worker, and zero if it never was.
	Released time.Time

	// GPUs, Simulated and SGLang describe the chosen worker.
	GPUs      []string
	Simulated bool
	SGLang    bool
	// Alive ends if the worker stops answering altogether.
	Alive context.Context

	roster *Roster
	pool   *pool
	ready  chan struct{} // closed on release; made only if the request has to wait
}

// Acquire waits until the pool releases the request. After success, the caller must call Finish.
func (r *Roster) Acquire(ctx context.Context, role string, p *Placement) error {
	p.roster = r
	p.pool = r.pools[role]
	p.OnRelease = p.release

	if err := p.submit(); err != nil {
		return err
	}
	if p.ready != nil {
		if err := p.wait(ctx); err != nil {
			return err
		}
	}

	if len(p.Ranks) == 0 {
		return ErrNoWorker
	}
	return nil
}

// submit hands the request to its pool. If the pool holds it, ready is set.
func (p *Placement) submit() error {
	r := p.roster
	r.mu.Lock()
	defer r.mu.Unlock()

	entered := time.Now()
	p.pool.Submit(&p.Request, r.now())
	r.dispatch(p.pool)
	if p.Decision.Held == "" {
		return nil
	}

	if p.pool.Waiting() > r.config.MaxQueue {
		p.pool.Finish(&p.Request, false, r.now())
		return ErrQueueFull
	}
	p.Entered = entered
	p.ready = make(chan struct{})
	return nil
}

// release copies what the caller needs to know of the chosen worker. It runs under the roster's lock.
func (p *Placement) release() {
	if p.ready != nil {
		defer close(p.ready)
	}
	if p.Decision.Engine == nil {
		return
	}

	p.Released = time.Now()
	p.Ranks = make([]Rank, len(p.Decision.Candidates))
	for i, c := range p.Decision.Candidates {
		p.Ranks[i] = p.roster.ranks[c.Engine]
	}

	w := p.Worker()
	p.GPUs = w.hardware.GPUs
	p.Simulated = w.health.Simulated
	p.SGLang = w.health.SGLang
	p.Alive = w.alive
}

// wait blocks until the request is released. After a timeout or the end of ctx, it takes the request out of the queue.
func (p *Placement) wait(ctx context.Context) (err error) {
	timer := time.NewTimer(p.roster.config.QueueTimeout)
	defer timer.Stop()
	select {
	case <-p.ready:
		return nil
	case <-timer.C:
		err = ErrQueueTimeout
	case <-ctx.Done():
		err = ctx.Err()
	}

	p.roster.change(p.pool, func() {
		select {
		case <-p.ready: // released just in time
			err = nil
		default:
			p.pool.Finish(&p.Request, false, p.roster.now())
		}
	})
	return err
}

// Worker is the chosen worker. Acquire must have succeeded.
func (p *Placement) Worker() *Worker { return p.Ranks[0].Worker }

// Engines lists every rank of the chosen worker, for a retry to avoid.
func (p *Placement) Engines() []*decide.Engine { return p.Worker().engines }

// FirstToken reports that the prefill has ended.
func (p *Placement) FirstToken() {
	p.roster.change(p.pool, func() { p.pool.FirstToken(&p.Request, p.roster.now()) })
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
func (p *Placement) Finish(result Result) {
	p.roster.change(p.pool, func() {
		p.pool.Finish(&p.Request, result == Served, p.roster.now())
		if result != Dropped {
			p.Worker().countResult(result == Failed)
		}
	})
}
