// Package status looks at each part of a deployment from outside, and says how it is doing.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// The states of a part. Only Down is a failure.
const (
	OK      = "ok"
	Warning = "warning"
	Down    = "down"
	Unknown = "unknown"
)

// Part is one line of the answer.
type Part struct{ Name, State, Detail string }

// Failed is a part that gave an error.
func Failed(name string, err error) Part {
	return Part{name, Down, strings.Join(strings.Fields(err.Error()), " ")}
}

// OfBus describes NATS, the streams, the services that answer, and the fleet.
func OfBus(ctx context.Context, b *bus.Bus) []Part {
	conn := b.Conn()
	parts := []Part{{"nats", OK, bus.Redact(conn.ConnectedUrl()) + ", version " + conn.ConnectedServerVersion()}}
	for _, stream := range bus.Streams() {
		parts = append(parts, ofStream(ctx, b, stream))
	}
	return append(append(parts, ofServices(ctx, b)...), ofFleet(ctx, b))
}

func ofStream(ctx context.Context, b *bus.Bus, stream bus.Stream) Part {
	state, err := b.State(ctx, stream)
	if err != nil {
		return Failed(string(stream), err)
	}
	part := Part{string(stream), OK, fmt.Sprintf("%d events, %s (%.0f%% of its limit), %d not yet recorded",
		state.Messages, units.FormatSize(int64(state.Bytes)), 100*state.Fullness(), state.Unrecorded)}
	if state.Backlog() > 0.5 {
		part.State, part.Detail = Warning, part.Detail+": check the recorder before the stream drops them"
	}
	return part
}

func ofServices(ctx context.Context, b *bus.Bus) (parts []Part) {
	replies, err := ops.Statuses(ctx, b)
	if err != nil {
		return []Part{Failed("services", err)}
	}
	slices.SortFunc(replies, func(a, b ops.Status) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Host, b.Host))
	})
	for _, s := range replies {
		age := units.FormatSpan(time.Since(time.UnixMicro(s.StartedUnixUS)).Round(time.Second))
		part := Part{s.Service, OK, fmt.Sprintf("on %s for %s, version %s", s.Host, age, s.Version)}
		if s.Problem != nil {
			part = Failed(s.Service, fmt.Errorf("%s; not ready: %s", part.Detail, *s.Problem))
		}
		parts = append(parts, part)
	}
	if !slices.ContainsFunc(replies, func(s ops.Status) bool { return s.Service == "recorder" }) {
		parts = append(parts, Part{"recorder", Unknown, "none answers: it is not running, or this role may not ask"})
	}
	return parts
}

func ofFleet(ctx context.Context, b *bus.Bus) Part {
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	snapshot := fleet.New()
	b.Follow(ctx, bus.View{Types: fleet.Types(), Since: time.Now().Add(-fleet.WarmUp), Live: true, CaughtUp: stop},
		func(e events.Event) { snapshot.Apply(e, time.Now()) })
	var gpus, simulated, unwell, silent int
	nodes := snapshot.Nodes()
	for _, node := range nodes {
		if !node.Fresh(time.Now()) {
			silent++
		}
		for _, gpu := range node.GPUs {
			gpus += count(gpu.ParentGPUID == nil)
			simulated += count(gpu.ParentGPUID == nil && node.Measurement.Simulated)
			unwell += count(gpu.ParentGPUID == nil && !gpu.Healthy())
		}
	}
	if len(nodes) == 0 {
		return Part{"fleet", Warning, "no node has reported in two minutes: run `gpuyard producer` on each GPU machine"}
	}
	part := Part{"fleet", OK, fmt.Sprintf("nodes: %d (%d silent), GPUs: %d (%d simulated, %d out of service)", len(nodes), silent, gpus, simulated, unwell)}
	if silent+unwell > 0 {
		part.State, part.Detail = Warning, part.Detail+": see `gpuyard top`"
	}
	return part
}

func count(is bool) int {
	if is {
		return 1
	}
	return 0
}

// OfDatabase describes PostgreSQL.
func OfDatabase(ctx context.Context, db *query.DB) Part {
	s, err := db.Summary(ctx)
	if err != nil {
		return Failed("database", err)
	}
	part := Part{"database", OK, fmt.Sprintf("%s, PostgreSQL %s, %s; in the last day %d dead letters and %d gaps",
		s.Name, s.Version, units.FormatSize(s.Bytes), s.DeadLetters, s.Gaps)}
	if s.DeadLetters+s.Gaps > 0 {
		part.State, part.Detail = Warning, part.Detail+": see gpuyard.dead_letters and gpuyard.gaps"
	}
	return part
}
