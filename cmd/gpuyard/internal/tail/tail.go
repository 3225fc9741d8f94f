// Package tail prints the streams' events as they come. It reads at the speed of its output, and leaves nothing on
// the server.
package tail

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Print writes events until ctx ends, or the filter can match no more. JSON holds the whole event, and the other
// formats a summary.
func Print(ctx context.Context, b *bus.Bus, filter Filter, w io.Writer, format render.Format) error {
	filter = filter.withDefaults()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	view := viewOf(filter)
	if !filter.Until.IsZero() {
		view.CaughtUp = func() { time.AfterFunc(time.Until(filter.Until), stop) }
	}

	write := newWriter(w, format)
	printed := 0
	var err error
	b.Follow(ctx, view, func(event events.Event) {
		if ctx.Err() != nil || !filter.matches(event) {
			return
		}
		printed++
		err = write(event)
		if err != nil || printed == filter.Limit {
			stop()
		}
	})
	return err
}

// viewOf has the server do as much of the filtering as it can.
func viewOf(filter Filter) bus.View {
	view := bus.View{Types: filter.Types, Since: time.Now()}
	if !filter.Since.IsZero() {
		view.Since = filter.Since.Add(-fleet.MaxSkew) // the publisher's clock may be ahead of the server's
	}

	// A routing record's subject names its model, and a move's names only the node that it leaves.
	if !slices.Contains(filter.Types, events.TypeRouting) && !slices.Contains(filter.Types, events.TypeMigration) {
		view.Key = filter.Node
	}
	return view
}

// newWriter returns a function that prints one event at once.
func newWriter(w io.Writer, format render.Format) func(events.Event) error {
	if format == render.FormatJSON {
		encoder := json.NewEncoder(w)
		return func(event events.Event) error { return encoder.Encode(event) }
	}

	rows := render.NewWriter(w, format, []string{"time", "type", "origin", "key", "summary"})
	return func(event events.Event) error {
		head := event.Head()
		key, summary := summarise(event)
		err := rows.Row(
			render.Time(head.Time()),
			render.Text(string(head.Type)),
			render.Text(originOf(head)),
			render.Text(key),
			render.Text(summary),
		)
		if err != nil {
			return err
		}
		return rows.Flush()
	}
}

func originOf(head *events.Envelope) string {
	switch {
	case head.Simulated:
		return "simulated"
	case head.Imported:
		return "imported"
	}
	return "live"
}
