// Package top shows the fleet's GPUs and their owners in a terminal, from the stream alone.
package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the alternate screen, with no cursor and no wrapping
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	clearLine   = "\x1b[2K"

	// This size is assumed for a terminal that does not know its own.
	defaultWidth  = 80
	defaultHeight = 24
)

// Terminal is the live view on a terminal.
type Terminal struct {
	In      *os.File
	Out     *os.File
	Tracker *live.Tracker
	// StreamReady returns an error while the stream cannot be read.
	StreamReady func(context.Context) error
	// Interval is the time between frames.
	Interval time.Duration
}

// Run draws the view until the user quits or ctx ends, and then leaves the terminal as it found it.
func (t Terminal) Run(ctx context.Context, view View) error {
	saved, err := term.MakeRaw(int(t.In.Fd()))
	if err != nil {
		return fmt.Errorf("take over the terminal: %w; use --once to print the table instead", err)
	}

	_, _ = io.WriteString(t.Out, enterScreen) // If this fails, the first frame fails too and reports it.
	err = t.loop(ctx, &screen{View: view, colour: os.Getenv("NO_COLOR") == ""})
	_, _ = io.WriteString(t.Out, leaveScreen)
	return errors.Join(err, term.Restore(int(t.In.Fd()), saved))
}

// loop draws a frame after each key, resize and interval.
func (t Terminal) loop(ctx context.Context, s *screen) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	keys := readKeys(ctx, t.In)
	caughtUp := t.Tracker.CaughtUp()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	ticker := time.NewTicker(t.Interval)
	defer ticker.Stop()

	for {
		if err := t.draw(ctx, s, caughtUp == nil); err != nil {
			return err
		}

		select {
		case <-ctx.Done():
			return nil
		case typed, open := <-keys:
			if !open || s.press(typed) {
				return nil
			}
		case <-caughtUp:
			caughtUp = nil // The channel is closed, and would be chosen in every round.
		case <-resized:
		case <-ticker.C:
		}
	}
}

func (t Terminal) draw(ctx context.Context, s *screen, caughtUp bool) error {
	s.width, s.height, _ = term.GetSize(int(t.Out.Fd()))
	if s.width <= 0 || s.height <= 0 {
		s.width = defaultWidth
		s.height = defaultHeight
	}

	switch {
	case t.StreamReady(ctx) != nil:
		s.warning = "NATS is away, so readings go stale. Reconnecting…"
	case !caughtUp:
		s.warning = "Reading the stream…"
	default:
		s.warning = ""
	}

	now := time.Now()
	lines := s.lines(t.Tracker.GPUs(now), now)
	_, err := io.WriteString(t.Out, cursorHome+clearLine+strings.Join(lines, "\r\n"+clearLine))
	return err
}

// readKeys delivers what is typed, and closes the channel when the input ends.
// A read from a terminal cannot be interrupted, so the goroutine may outlive ctx by one key.
func readKeys(ctx context.Context, in io.Reader) <-chan string {
	keys := make(chan string)
	go func() {
		defer close(keys)

		buffer := make([]byte, 256)
		for {
			n, err := in.Read(buffer)
			if err != nil {
				return
			}

			select {
			case keys <- string(buffer[:n]):
			case <-ctx.Done():
				return
			}
		}
	}()
	return keys
}
