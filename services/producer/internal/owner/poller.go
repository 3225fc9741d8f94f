package owner

import (
	"context"
	"errors"
	"io/fs"
	"time"
)

const fetchTimeout = 10 * time.Second

var errNoAnswer = errors.New("no answer yet")

// poller keeps the last answer of something that may be slow, and asks again in the background.
type poller[T any] struct {
	fetch  func(context.Context) (T, error) // nil if this is turned off
	period time.Duration

	value   T // stays through a failure
	err     error
	due     time.Time
	running chan answer[T]
}

type answer[T any] struct {
	value T
	err   error
}

// start asks if it is time, or if there is reason to and the last try worked. It returns a wait for the answer.
func (p *poller[T]) start(ctx context.Context, now time.Time, urgent bool) (wait func(deadline time.Time)) {
	if p.fetch == nil || p.running != nil || now.Before(p.due) && (!urgent || p.err != nil) {
		return func(time.Time) { p.collect() }
	}
	if p.due.IsZero() {
		p.err = errNoAnswer
	}
	result, done := make(chan answer[T], 1), make(chan struct{})
	p.running, p.due = result, now.Add(p.period)
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		value, err := p.fetch(ctx)
		result <- answer[T]{value, err}
	}()
	return func(deadline time.Time) {
		select {
		case <-done:
		case <-time.After(time.Until(deadline)):
		}
		p.collect()
	}
}

func (p *poller[T]) collect() {
	select {
	case a := <-p.running:
		if p.running, p.err = nil, a.err; a.err == nil {
			p.value = a.value
		}
	default:
	}
}

// Status says how a source of names and allocations is doing.
type Status struct {
	Name string
	Off  bool  // turned off, or not on this node
	Err  error // why it fails
}

func (p *poller[T]) status(name string) Status {
	if p.fetch == nil || errors.Is(p.err, fs.ErrNotExist) {
		return Status{Name: name, Off: true}
	}
	return Status{Name: name, Err: p.err}
}

func (s Status) works() bool { return !s.Off && s.Err == nil }
