package promapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/units"
)

const (
	// usualWindow is the first window. A large fleet's stays there, since a shorter one repeats more labels than it
	// holds samples.
	usualWindow    = 5 * time.Minute
	shortestWindow = time.Second
	longestWindow  = 2 * time.Hour

	// wantedSamples is the size of an answer that a window is fitted to.
	wantedSamples = 200_000
	// calmQueries is how many queries must succeed after a failure, before the window may grow again.
	calmQueries = 20

	// outageLimit is how long a scan waits for a server that fails.
	outageLimit  = 2 * time.Minute
	firstPause   = 250 * time.Millisecond
	longestPause = 15 * time.Second
)

// Selection chooses series.
type Selection struct {
	// Names are those of the metrics.
	Names []string
	// Matchers are PromQL's, such as cluster="a", with or without braces. They may be empty.
	Matchers string
}

// selector writes the selection in PromQL.
func (s Selection) selector() string {
	name := `__name__=~"` + strings.Join(s.Names, "|") + `"`
	if len(s.Names) == 1 {
		name = `__name__="` + s.Names[0] + `"`
	}

	matchers := strings.Trim(s.Matchers, "{} \t\r\n")
	if matchers == "" {
		return "{" + name + "}"
	}
	return "{" + name + "," + matchers + "}"
}

// Scan reads a range from its start to its end, one window at a time.
type Scan struct {
	// OnRetry, if set, is told why a query will be tried again.
	OnRetry func(reason string)
	// OnWarning, if set, is told of each warning that comes with an answer.
	OnWarning func(text string)

	client    *Client
	selection Selection
	reached   time.Time
	end       time.Time

	// byName is set once the server has refused even the shortest window of all the metrics together.
	byName   bool
	window   time.Duration
	calm     int // queries that must still succeed before the window grows
	answered bool
}

// Scan begins to read some series. It widens the range to whole seconds.
func (c *Client) Scan(selection Selection, start, end time.Time) *Scan {
	return &Scan{
		client:    c,
		selection: selection,
		reached:   start.Truncate(time.Second),
		end:       end.Add(time.Second - 1).Truncate(time.Second),
		window:    usualWindow,
	}
}

// Reached returns the time before which every sample has been visited.
func (s *Scan) Reached() time.Time { return s.reached }

// Done reports whether the whole range has been read.
func (s *Scan) Done() bool { return !s.reached.Before(s.end) }

// Next calls visit for each series of the next window. The series is valid only during the call.
// Some of its samples may come again in the next window.
func (s *Scan) Next(ctx context.Context, visit func(Series) error) error {
	s.window = min(s.window, s.end.Sub(s.reached))

	parts := []Selection{s.selection}
	if s.byName {
		parts = nil
		for _, name := range s.selection.Names {
			parts = append(parts, Selection{Names: []string{name}, Matchers: s.selection.Matchers})
		}
	}

	samples := 0
	for _, part := range parts {
		found, err := s.queryWithRetries(ctx, part.selector())
		if errors.Is(err, errRefused) && !s.byName {
			s.byName = true
			s.window = usualWindow
			return s.Next(ctx, visit)
		}
		if err != nil {
			return err
		}

		for _, warning := range found.warnings {
			if s.OnWarning != nil {
				s.OnWarning(s.client.quote(warning.String()))
			}
		}

		count, err := found.each(visit)
		if err != nil {
			return err
		}
		samples += count
	}

	s.reached = s.reached.Add(s.window)
	s.fitWindow(samples)
	return nil
}

var errRefused = errors.New("refuses even the smallest query")

// queryWithRetries reads the next window, and shortens it until the server answers.
func (s *Scan) queryWithRetries(ctx context.Context, selector string) (answer, error) {
	pause := firstPause
	var deadline time.Time

	for {
		found, err := s.client.query(ctx, selector, s.reached, s.reached.Add(s.window))
		if ctx.Err() != nil {
			return answer{}, ctx.Err()
		}
		failed, isFailure := errors.AsType[failure](err)
		if !isFailure {
			s.answered = true
			return found, err
		}

		switch {
		case failed.kind == misconfigured:
			return answer{}, fmt.Errorf("%s: %w", s.client, err)

		case failed.kind == unreachable && !s.answered:
			return answer{}, fmt.Errorf("cannot reach %s: %w; check --prometheus. SSL_CERT_FILE names a private authority",
				s.client, err)

		case failed.kind == refused && s.window == shortestWindow:
			return answer{}, fmt.Errorf("%s %w: %w; correct --selector, or have it choose fewer nodes",
				s.client, errRefused, err)

		case failed.kind == refused:
			s.shorten()
			continue

		case failed.kind == overloaded:
			s.shorten()
		}

		if deadline.IsZero() {
			deadline = time.Now().Add(outageLimit)
		}
		if time.Now().After(deadline) {
			return answer{}, fmt.Errorf("%s has failed for %s: %w", s.client, units.FormatSpan(outageLimit), err)
		}

		if s.OnRetry != nil {
			s.OnRetry(failed.reason)
		}
		if !retry.Sleep(ctx, pause) {
			return answer{}, ctx.Err()
		}
		pause = min(2*pause, longestPause)
	}
}

func (s *Scan) shorten() {
	s.window = max(shortestWindow, (s.window / 2).Truncate(time.Second))
	s.calm = calmQueries
}

// fitWindow chooses the next window from the number of samples in the last.
func (s *Scan) fitWindow(samples int) {
	s.calm = max(0, s.calm-1)

	fitting := longestWindow
	if samples > 0 {
		fitting = s.window * wantedSamples / time.Duration(samples)
	}
	fitting = min(max(fitting, usualWindow), longestWindow)

	most := 2 * s.window
	if s.calm > 0 {
		most = s.window
	}
	s.window = min(fitting, most).Truncate(time.Second)
}
