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
)

// Terminal is the live view on a terminal.
type Terminal struct {
	In, Out  *os.File
	Tracker  *live.Tracker
	Link     func(context.Context) error // says why the stream cannot be heard, if so
	Interval time.Duration
}

// Run draws the view until the user quits or ctx ends, and then leaves the terminal as it found it.
func (t Terminal) Run(ctx context.Context, view View) error {
	saved, err := term.MakeRaw(int(t.In.Fd()))
	if err != nil {
		return fmt.Errorf("take over the terminal: %w; use --once to print the table instead", err)
	}
	_, _ = io.WriteString(t.Out, enterScreen) // the first draw meets the same failure
	err = t.loop(ctx, &screen{View: view, colour: os.Getenv("NO_COLOR") == ""})
	_, _ = io.WriteString(t.Out, leaveScreen)
	return errors.Join(err, term.Restore(int(t.In.Fd()), saved))
}

func (t Terminal) loop(ctx context.Context, s *screen) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	keys, resized, caughtUp := readKeys(ctx, t.In), make(chan os.Signal, 1), t.Tracker.CaughtUp()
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
			caughtUp = nil
		case <-resized:
		case <-ticker.C:
		}
	}
}

func (t Terminal) draw(ctx context.Context, s *screen, caughtUp bool) error {
	s.width, s.height, _ = term.GetSize(int(t.Out.Fd()))
	if s.width <= 0 || s.height <= 0 { // a terminal that does not know its size
		s.width, s.height = 80, 24
	}
	switch s.warning = ""; {
	case t.Link(ctx) != nil:
		s.warning = "NATS is away, so readings go stale. Reconnecting…"
	case !caughtUp:
		s.warning = "Reading the stream…"
	}
	now := time.Now()
	_, err := io.WriteString(t.Out, "\x1b[H\x1b[2K"+strings.Join(s.lines(t.Tracker.GPUs(now), now), "\r\n\x1b[2K"))
	return err
}

// readKeys delivers what is typed. A read from a terminal cannot be interrupted, so the goroutine may outlive ctx by one key.
func readKeys(ctx context.Context, in io.Reader) <-chan string {
	keys := make(chan string)
	go func() {
		defer close(keys)
		for buffer := make([]byte, 256); ; {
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
