// Package tail prints the streams' events as they come.
package tail

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Filter selects events.
type Filter struct {
	Types []events.Type
	// Node also matches the routing records of its GPUs, and moves to it.
	Node string
	// Since and Until bound the events' own times. With no Since, it takes whatever is published from now on.
	Since, Until time.Time
	// Limit ends the output after so many events, unless it is 0.
	Limit int
}

// Print writes the events until ctx ends, or the filter can match no more. JSON holds the whole event, and the other formats a summary.
func Print(ctx context.Context, b *bus.Bus, f Filter, w io.Writer, format render.Format) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	view := bus.View{Types: f.Types, Since: time.Now()}
	if !f.Since.IsZero() {
		view.Since = f.Since.Add(-fleet.MaxSkew) // the publisher's clock may be ahead of the server's
	}
	if !slices.Contains(f.Types, events.TypeRouting) && !slices.Contains(f.Types, events.TypeMigration) {
		view.Key = f.Node
	}
	if !f.Until.IsZero() {
		view.CaughtUp = func() { time.AfterFunc(time.Until(f.Until), stop) }
	}
	write, printed := printer(w, format), 0
	b.Follow(ctx, view, func(e events.Event) {
		if ctx.Err() != nil || !f.matches(e) {
			return
		}
		printed++
		if err = write(e); err != nil || printed == f.Limit {
			stop()
		}
	})
	return err
}

func (f Filter) matches(e events.Event) bool {
	if at := e.Head().Time(); at.Before(f.Since) || !f.Until.IsZero() && at.After(f.Until) {
		return false
	}
	switch e := e.(type) {
	case *events.Routing:
		return f.Node == "" || slices.ContainsFunc(e.GPUIDs, func(id string) bool { return strings.HasPrefix(id, f.Node+"/") })
	case *events.Migration:
		return f.Node == "" || f.Node == e.Node || f.Node == e.ToNode
	}
	key, _ := summarise(e)
	return f.Node == "" || f.Node == key
}

func printer(w io.Writer, format render.Format) func(events.Event) error {
	if format == render.FormatJSON {
		encoder := json.NewEncoder(w)
		return func(e events.Event) error { return encoder.Encode(e) }
	}
	rows := render.NewWriter(w, format, []string{"time", "type", "origin", "key", "summary"})
	return func(e events.Event) error {
		head, origin := e.Head(), "live"
		if head.Simulated {
			origin = "simulated"
		} else if head.Imported {
			origin = "imported"
		}
		key, summary := summarise(e)
		if err := rows.Row(render.Time(head.Time()), render.Text(string(head.Type)), render.Text(origin), render.Text(key), render.Text(summary)); err != nil {
			return err
		}
		return rows.Flush()
	}
}
