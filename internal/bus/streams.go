package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Stream names a JetStream stream.
type Stream string

// The streams. Each kind has its own, so that a flood of one evicts no other.
const (
	Measurements Stream = "GPUYARD_MEASUREMENTS"
	Trends       Stream = "GPUYARD_TRENDS"
	Routing      Stream = "GPUYARD_ROUTING"
	Control      Stream = "GPUYARD_CONTROL"
)

// RecorderConsumer names the durable consumer that the recorders share on each stream.
const RecorderConsumer = "recorder"

// streamTable lists the streams, smallest first, with the limits that they are created with.
// The table of types in libs/events says which events each one holds.
var streamTable = []struct {
	name     Stream
	maxBytes int64
	maxAge   time.Duration
}{
	{name: Control, maxBytes: 256 << 20, maxAge: 90 * day},
	{name: Trends, maxBytes: 1 << 30, maxAge: 7 * day},
	{name: Routing, maxBytes: 1 << 30, maxAge: 7 * day},
	{name: Measurements, maxBytes: 4 << 30, maxAge: 7 * day},
}

// Streams lists the streams, smallest first.
func Streams() []Stream {
	streams := make([]Stream, len(streamTable))
	for i, row := range streamTable {
		streams[i] = row.name
	}
	return streams
}

// StreamOf returns the stream that holds a type of event.
func StreamOf(t events.Type) Stream { return Stream(t.Stream()) }

const (
	day = 24 * time.Hour
	// smallestStream is how far a stream's size is halved to fit a server with little disk.
	smallestStream = 16 << 20

	codeNoStorage jetstream.ErrorCode = 10047
	codeTooLarge  jetstream.ErrorCode = 10054
)

func (s Stream) config(replicas int) jetstream.StreamConfig {
	c := jetstream.StreamConfig{
		Name: string(s), Storage: jetstream.FileStorage, Discard: jetstream.DiscardOld, Replicas: replicas,
		Duplicates: 2 * time.Minute,
	}
	for _, row := range streamTable {
		if row.name == s {
			c.MaxBytes = row.maxBytes
			c.MaxAge = row.maxAge
		}
	}
	for _, t := range events.Types() {
		if StreamOf(t) == s {
			c.Subjects = append(c.Subjects, events.Filter(t, ""))
		}
	}
	return c
}

// EnsureStreams creates the streams that are missing. It changes none that exists, so an operator's limits stay.
func (b *Bus) EnsureStreams(ctx context.Context) error {
	for _, s := range Streams() {
		if _, err := b.stream(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// stream opens a stream, and creates it if it is missing.
func (b *Bus) stream(ctx context.Context, s Stream) (jetstream.Stream, error) {
	return openOrCreate(ctx, b, string(s), jetstream.ErrStreamNotFound, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := b.js.Stream(ctx, string(s))
		return stream, wrap(err, "open stream %s (is JetStream on?)", s)
	}, func(ctx context.Context) (jetstream.Stream, error) { return b.createStream(ctx, s) })
}

func (b *Bus) createStream(ctx context.Context, s Stream) (jetstream.Stream, error) {
	config := s.config(b.replicas)
	for {
		stream, err := b.js.CreateStream(ctx, config)
		if !hasCode(err, codeNoStorage) || config.MaxBytes <= smallestStream {
			return stream, wrap(err, "create stream %s (the recorder creates it where this role may not)", s)
		}
		config.MaxBytes /= 2
		b.log.Warn("NATS has little disk; asking for a smaller stream", "stream", s, "max_bytes", config.MaxBytes)
	}
}

// StreamState says how full a stream is, and how far the recorders are.
type StreamState struct {
	Stream Stream
	// Created tells a recreated stream, whose sequences start again, from the old one.
	Created                     time.Time
	Messages, Bytes             uint64
	MaxMessages, MaxBytes       int64
	FirstSequence, LastSequence uint64
	Replicas                    int
	// Unrecorded counts the events that no recorder has acknowledged.
	Unrecorded uint64
}

// Fullness is the share of the stream's tighter limit that is in use.
func (s StreamState) Fullness() float64 {
	share := func(used uint64, limit int64) float64 {
		if limit <= 0 {
			return 0
		}
		return float64(used) / float64(limit)
	}
	return max(share(s.Bytes, s.MaxBytes), share(s.Messages, s.MaxMessages))
}

// Backlog is the share of the stream's limit that unrecorded events take. At 1 they begin to be dropped.
func (s StreamState) Backlog() float64 {
	return s.Fullness() * float64(min(s.Unrecorded, s.Messages)) / float64(max(s.Messages, 1))
}

// State asks for a stream's state.
func (b *Bus) State(ctx context.Context, s Stream) (StreamState, error) {
	stream, err := b.stream(ctx, s)
	if err != nil {
		return StreamState{}, err
	}
	info := stream.CachedInfo()
	state := StreamState{
		Stream: s, Created: info.Created, Messages: info.State.Msgs, Bytes: info.State.Bytes,
		MaxMessages: info.Config.MaxMsgs, MaxBytes: info.Config.MaxBytes, Replicas: info.Config.Replicas,
		FirstSequence: info.State.FirstSeq, LastSequence: info.State.LastSeq, Unrecorded: info.State.Msgs,
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	recorder, err := stream.Consumer(ctx, RecorderConsumer)
	if err == nil {
		state.Unrecorded = recorder.CachedInfo().NumPending + uint64(recorder.CachedInfo().NumAckPending)
	} else if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return state, wrap(err, "ask how far the recorder is in %s", s)
	}
	return state, nil
}

// WaitForRoom blocks while unrecorded events fill over a quarter of the stream, and calls waiting as it does.
// A bulk publisher calls it before each batch, so that it never pushes out what is not yet in the database.
func (b *Bus) WaitForRoom(ctx context.Context, s Stream, waiting func(StreamState)) (StreamState, error) {
	for {
		state, err := b.State(ctx, s)
		if err != nil || state.Backlog() <= 0.25 {
			return state, err
		}
		waiting(state)
		if !retry.Sleep(ctx, 200*time.Millisecond) {
			return state, ctx.Err()
		}
	}
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

func wrap(err error, doing string, s Stream) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf(doing+": %w", s, err)
}
