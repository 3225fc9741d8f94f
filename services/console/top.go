package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/top"
)

const (
	minTopInterval = 100 * time.Millisecond
	// catchUpTimeout is how long Top waits for the stream before it prints the rows once.
	catchUpTimeout = time.Minute
)

// TopConfig says what [Top] shows.
type TopConfig struct {
	// Bus is required. Top only reads events.
	Bus *bus.Bus
	// Node, if set, limits the view to one machine. Only that machine's events are read.
	Node string
	// Filter keeps the rows that hold each of its words in their id, model, state, workload or user.
	Filter string
	// Sort is node (the default), utilization, memory, temperature or power.
	Sort string
	// Owners gives a row to each owner of each GPU.
	Owners bool
	// Interval is the time between frames. The default is a second.
	Interval time.Duration
	// Once prints the rows and ends. So does a Format other than a table, or input or output that is no terminal.
	Once bool
	// Format is how the rows are printed once.
	Format render.Format
}

// Check says what is wrong with the settings, if anything.
func (c TopConfig) Check() error {
	switch {
	case c.Sort != "" && !slices.Contains(top.Sorts, c.Sort):
		return fmt.Errorf("--sort is one of %s, not %q", strings.Join(top.Sorts, ", "), c.Sort)
	case c.Interval != 0 && c.Interval < minTopInterval:
		return fmt.Errorf("--interval must be at least %s", minTopInterval)
	}
	return nil
}

// Top shows the fleet's GPUs and their owners on standard output, until the user quits or ctx ends.
func Top(ctx context.Context, c TopConfig) error {
	if err := c.Check(); err != nil {
		return err
	}

	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tracker := live.NewTracker()
	following.Go(func() { tracker.Follow(ctx, c.Bus, c.Node) })

	view := top.View{Filter: c.Filter, Sort: cmp.Or(c.Sort, top.Sorts[0]), Owners: c.Owners}
	if !c.Live() {
		return printOnce(ctx, tracker, view, c.Format)
	}

	terminal := top.Terminal{
		In:          os.Stdin,
		Out:         os.Stdout,
		Tracker:     tracker,
		StreamReady: c.Bus.Ready,
		Interval:    cmp.Or(c.Interval, time.Second),
	}
	return terminal.Run(ctx, view)
}

// Live reports whether Top will take over the terminal. Logs would then spoil its screen.
func (c TopConfig) Live() bool {
	if c.Once || c.Format != render.FormatTable || os.Getenv("TERM") == "dumb" {
		return false
	}
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
}

// printOnce waits until the tracker has caught up with the stream, and prints the rows.
func printOnce(ctx context.Context, tracker *live.Tracker, view top.View, format render.Format) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(catchUpTimeout):
		return errors.New("the stream could not be read within a minute: check it with `gpuyard status`")
	case <-tracker.CaughtUp():
	}

	gpus := tracker.GPUs(time.Now())
	if len(gpus) == 0 {
		slog.Warn("no GPU has reported in the last two minutes: run `gpuyard producer` on a node, or check --node")
	}
	return view.Table(gpus).Write(os.Stdout, format)
}
