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
		f := &follower{View: v, filters: subjects, turn: &turn, handle: handle}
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
	filters  []string
	turn     *sync.Mutex
	handle   func(events.Event)
	caughtUp func()

	created time.Time
	last    uint64 // the sequence handled last, in the stream created then
}

func (f *follower) watch(context.Context, jetstream.Stream) error { return nil }

func (f *follower) open(ctx context.Context, stream jetstream.Stream) (jetstream.Consumer, error) {
	if created := stream.CachedInfo().Created; !created.Equal(f.created) {
		f.created, f.last = created, 0
	}
	// A failed reset comes back to attach, which pauses for less than the library does.
	config := jetstream.OrderedConsumerConfig{FilterSubjects: f.filters, InactiveThreshold: 30 * time.Second, MaxResetAttempts: 1}
	if f.last > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, f.last+1
	} else if !f.Since.IsZero() {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &f.Since
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return stream.OrderedConsumer(ctx, config)
}

func (f *follower) read(ctx context.Context, stream jetstream.Stream) error {
	consumer, err := f.open(ctx, stream)
	if err != nil {
		return err
	}
	if info := consumer.CachedInfo(); info != nil && info.NumPending == 0 {
		f.caughtUp()
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(window, 4<<20),
		jetstream.PullExpiry(10*time.Second), jetstream.PullHeartbeat(2*time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ctx.Err() == nil {
		raw, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		if meta, err := raw.Metadata(); err == nil {
			f.deliver(raw)
			if f.last = meta.Sequence.Stream; meta.NumPending == 0 || f.last >= stream.CachedInfo().State.LastSeq {
				f.caughtUp()
			}
		}
	}
	return ctx.Err()
}

func (f *follower) deliver(raw jetstream.Msg) {
	if f.Live && raw.Headers().Get(importedHeader) != "" {
		return
	}
	e, err := events.Unmarshal(raw.Data(), contentType(raw.Headers()))
	// Roles are granted subjects, so an event counts only on the subject of its own type and key.
	if err != nil || f.Live && e.Head().Imported || events.Subject(e) != raw.Subject() {
		return
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	f.handle(e)
}
