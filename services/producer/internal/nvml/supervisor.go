package nvml

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const (
	maxRetryDelay = 30 * time.Second
	// maxFailures bounds the children that one Read loses, and so the time that it takes.
	maxFailures = 4
)

// Reading is one pass over the cards. A card that could not be named has only its index.
type Reading struct {
	Driver Driver
	Cards  []card.Card
	XIDs   []card.XID
}

func (r *Reading) add(answer reply) {
	if answer.Driver != nil {
		r.Driver = *answer.Driver
	}
	if answer.Card != nil {
		r.Cards = append(r.Cards, *answer.Card)
	}
	r.XIDs = append(r.XIDs, answer.XIDs...)
}

func (r *Reading) answering() (n int) {
	for _, c := range r.Cards {
		if c.Silence == "" {
			n++
		}
	}
	return n
}

// Supervisor owns the NVML children. It is not safe for concurrent use.
type Supervisor struct {
	Library  string
	Interval time.Duration // between reads
	Timeout  time.Duration // for one card

	main      *child
	answering int
	troubles  map[int]*trouble // by step
}

// trouble is a step that is left out until a trial in another child shows that it works again.
type trouble struct {
	err   error
	last  *child // no trial starts while it lives, so each trouble leaves at most one process stuck
	due   time.Time
	delay time.Duration
	trial chan error // set while a trial runs
}

// Read reads every card. An error means that the driver as a whole failed; the reading then holds what came before.
func (s *Supervisor) Read(ctx context.Context) (Reading, error) {
	s.review(ctx)
	var r Reading
	err := s.read(ctx, &r)
	for step, t := range s.troubles {
		if step >= 0 {
			r.Cards = append(r.Cards, card.Card{Identity: card.Identity{Vendor: card.NVIDIA, Index: step}, Silence: SilenceOf(t.err), Why: t.err.Error()})
		}
	}
	s.answering = r.answering()
	return r, err
}

// SilenceOf says how a failure shows on the cards that it silences.
func SilenceOf(err error) card.Silence {
	if errors.Is(err, ErrStalled) {
		return card.Stalled
	}
	return card.Lost
}

func (s *Supervisor) read(ctx context.Context, r *Reading) (err error) {
	for range maxFailures {
		if t := s.troubles[stepDriver]; t != nil {
			return t.err
		}
		if err = s.attempt(ctx, r); err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

// attempt reads the cards that r still lacks.
func (s *Supervisor) attempt(ctx context.Context, r *Reading) (err error) {
	fresh := s.main == nil
	if fresh {
		if s.main, err = startChild(s.Library); err != nil {
			s.note(stepDriver, err, nil)
			return err
		}
	}
	req := s.request(stepDriver)
	for _, c := range r.Cards {
		req.Skip = append(req.Skip, c.Index)
	}
	step, err := s.main.pass(ctx, req, s.Timeout, r)
	if err == nil {
		return nil
	}
	// A child that ended without a word names no culprit. The first pass of the next one will, if there is one.
	if fresh || step != stepDriver || !errors.Is(err, errEnded) {
		s.note(step, err, s.main)
	}
	s.Close()
	return err
}

// request leaves out every troubled step but one.
func (s *Supervisor) request(except int) request {
	req := request{WindowUS: s.Interval.Microseconds()}
	for step := range s.troubles {
		if step != except {
			req.Skip = append(req.Skip, step)
		}
	}
	return req
}

func (s *Supervisor) note(step int, err error, last *child) {
	if s.troubles == nil {
		s.troubles = map[int]*trouble{}
	}
	s.troubles[step] = &trouble{err: err, last: last, delay: s.Interval}
}

var errStillLost = errors.New("no lost card has returned")

// Search says whether cards are lost. While they are, new children look for them from time to time.
func (s *Supervisor) Search(lost bool) {
	if !lost {
		delete(s.troubles, stepLost)
	} else if s.troubles[stepLost] == nil && s.troubles[stepDriver] == nil {
		s.note(stepLost, errStillLost, nil)
	}
}

// review collects the trials that have ended, and starts those that are due.
func (s *Supervisor) review(ctx context.Context) {
	for step, t := range s.troubles {
		select {
		case t.err = <-t.trial:
			t.trial, t.due, t.delay = nil, time.Now().Add(t.delay), min(2*t.delay, maxRetryDelay)
			if t.err == nil {
				delete(s.troubles, step)
				s.Close() // a library that has seen a card fail may not see it return
			}
		default:
			if t.trial == nil && time.Now().After(t.due) && (t.last == nil || t.last.gone()) {
				s.try(ctx, step, t)
			}
		}
	}
}

func (s *Supervisor) try(ctx context.Context, step int, t *trouble) {
	result := make(chan error, 1)
	t.trial = result
	c, err := startChild(s.Library)
	if t.last = c; err != nil {
		result <- err
		return
	}
	req, before, previous := s.request(step), s.answering, t.err
	go func() {
		defer c.stop()
		var r Reading
		failed, err := c.pass(ctx, req, s.Timeout, &r)
		switch {
		case step == stepLost && r.answering() <= before:
			err = errStillLost
		case step == stepLost || step == stepDriver && failed != stepDriver:
			err = nil // a card that fails gets a trouble of its own
		case err != nil && failed != step && !slices.ContainsFunc(r.Cards, func(c card.Card) bool { return c.Index == step }):
			err = previous // the trial did not reach the card
		}
		result <- err
	}()
}

// Close ends the main child. Trials end with the context that Read was given.
func (s *Supervisor) Close() {
	if s.main != nil {
		s.main.stop()
		s.main = nil
	}
}
