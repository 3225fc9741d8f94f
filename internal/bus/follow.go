package bus

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/libs/events"
)

// View describes a reading that leaves nothing on the server. Every caller sees every event.
type View struct {
	Types []events.Type
	// Key keeps to one node, or to one model for routing records.
	Key string
	// Since is where it begins, by the time of storage. Zero is the oldest event.
	Since time.Time
	// Live passes over imported events.
	Live bool
	// CaughtUp, if set, is called once, when every event that was stored at the start has been handled.
	CaughtUp func()
}

// Follow calls handle for each event until ctx ends: one at a time, and in order within a stream.
// It passes over what does not decode, which the recorder keeps in dead_letters.
func (b *Bus) Follow(ctx context.Context, v View, handle func(events.Event)) {
	filters := map[Stream][]string{}
	for _, t := range v.Types {
		filters[StreamOf(t)] = append(filters[StreamOf(t)], events.Filter(t, v.Key))
	}
	var turn sync.Mutex
	behind := len(filters)
	var following sync.WaitGroup
	for stream, subjects := range filters {
		f := &follower{View: v, cursor: cursor{bus: b, filters: subjects, since: v.Since}, turn: &turn, handle: handle}
		f.caughtUp = sync.OnceFunc(func() {
			turn.Lock()
			defer turn.Unlock()
			if behind--; behind == 0 && v.CaughtUp != nil {
				v.CaughtUp()
			}
		})
		following.Go(func() { b.attach(ctx, stream, f) })
	}
	following.Wait()
}

type follower struct {
	View
	cursor
	turn     *sync.Mutex
	handle   func(events.Event)
	caughtUp func()
}

func (f *follower) read(ctx context.Context, stream jetstream.Stream) error {
	if err := f.begin(ctx, stream); err != nil {
		return err
	}
	defer f.close()
	for {
		if f.waiting == 0 || f.next.Sequence > stream.CachedInfo().State.LastSeq {
			f.caughtUp()
		}
		m, err := f.advance(ctx, time.Time{})
		if err != nil {
			return err
		}
		f.deliver(m)
	}
}

func (f *follower) deliver(m Message) {
	if f.Live && m.raw.Header.Get(importedHeader) != "" {
		return
	}
	e, err := m.Event()
	// Roles are granted subjects, so an event counts only on the subject of its own type and key.
	if err != nil || f.Live && e.Head().Imported || events.Subject(e) != m.Subject {
		return
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	f.handle(e)
}
