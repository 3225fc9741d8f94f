package bus_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/bus/spool"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

var source = events.NewSource("test")

// numberedFault returns an event of about a kilobyte, whose code is n.
func numberedFault(n int64) *events.Fault {
	return &events.Fault{
		Envelope: source.Next(events.TypeFault, time.Now()),
		Node:     "a",
		Kind:     events.FaultXID,
		Code:     &n,
		Detail:   strings.Repeat("x", 1000),
	}
}

func publishNumbers(t *testing.T, b *bus.Bus, from, to int64) {
	for n := from; n <= to; n++ {
		fault := numberedFault(n)
		testkit.Await(t, func() error { return b.Publish(t.Context(), fault) })
	}
}

// limitMessages changes the control stream as an operator would.
func limitMessages(t *testing.T, b *bus.Bus, limit int64) {
	stream, err := b.JetStream().Stream(t.Context(), string(bus.Control))
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	config.MaxMsgs = limit
	_, err = b.JetStream().UpdateStream(t.Context(), config)
	require.NoError(t, err)
}

// consumeNumbers delivers the code of each fault that the consumer reads.
func consumeNumbers(t *testing.T, b *bus.Bus, c bus.Consumer) (numbers <-chan int64, stop func()) {
	received := make(chan int64, 1000)

	return received, testkit.Go(t, func(ctx context.Context) error {
		b.Consume(ctx, c, func(_ context.Context, batch []bus.Message) error {
			for _, m := range batch {
				if e, err := m.Event(); err == nil {
					received <- *e.(*events.Fault).Code
				}
			}
			return nil
		})
		return nil
	})
}

func TestPublisherKeepsOrderThroughAnOutageAndReportsWhatOverflowed(t *testing.T) {
	t.Parallel()
	server := testkit.NATS(t)
	server.Stop()
	b, err := bus.Connect(bus.Options{URL: server.URL, Background: true})
	require.NoError(t, err)
	t.Cleanup(b.Close)

	// While NATS is away, one publisher spools more than fits, and stops.
	config := bus.PublisherConfig{
		Source:     source,
		Node:       "a",
		SpoolDir:   t.TempDir(),
		SpoolBytes: spool.MinBytes,
	}
	publisher, err := b.NewPublisher(config)
	require.NoError(t, err)
	stop := testkit.Go(t, publisher.Run)
	for n := range int64(200) {
		publisher.Send(numberedFault(n + 1))
	}
	stop()

	// The next one finds the spool, and NATS comes back.
	publisher, err = b.NewPublisher(config)
	require.NoError(t, err)
	testkit.Go(t, publisher.Run)
	server.Start()

	faults := testkit.Events[*events.Fault](t, server.Bus(), events.TypeFault)
	gap := testkit.Receive(t, faults)
	require.Equal(t, events.FaultGap, gap.Kind)
	require.InDelta(t, 150, *gap.Code, 10)
	for n := *gap.Code + 1; n <= 200; n++ {
		require.Equal(t, n, *testkit.Receive(t, faults).Code)
	}
}

func TestReadersOutliveARestartAndARecreatedStream(t *testing.T) {
	t.Parallel()
	server := testkit.NATS(t)
	b := server.Bus()
	followed := testkit.Events[*events.Fault](t, b, events.TypeFault)
	consumed, _ := consumeNumbers(t, b, bus.Consumer{Name: "c", Stream: bus.Control})

	expect := func(from, to int64) {
		publishNumbers(t, b, from, to)
		for n := from; n <= to; n++ {
			require.Equal(t, n, *testkit.Receive(t, followed).Code)
			for got := int64(0); got != n; got = testkit.Receive(t, consumed) {
				require.Less(t, got, n, "a repeat is allowed, but no skip")
			}
		}
	}

	expect(1, 5)

	server.Stop()
	server.Start()
	expect(6, 8)

	require.NoError(t, b.JetStream().DeleteStream(t.Context(), string(bus.Control)))
	expect(9, 11)
}

func TestABacklogOfManyBatchesComesWholeAndOnce(t *testing.T) {
	t.Parallel()
	const backlog = 3000
	b := testkit.Bus(t)

	batch := make([]events.Event, backlog)
	for i := range batch {
		fault := numberedFault(int64(i))
		fault.Detail = strings.Repeat("x", 1+i/1000*12_000) // later batches are cut short by their bytes
		batch[i] = fault
	}
	require.NoError(t, b.Publish(t.Context(), batch...))

	followed := testkit.Events[*events.Fault](t, b, events.TypeFault)
	consumed, _ := consumeNumbers(t, b, bus.Consumer{Name: "c", Stream: bus.Control, AckWait: time.Hour})
	for n := range int64(backlog) {
		require.Equal(t, n, *testkit.Receive(t, followed).Code)
		require.Equal(t, n, testkit.Receive(t, consumed))
	}
}

func TestConsumeRetriesAFailedBatch(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	publishNumbers(t, b, 1, 1)

	calls := make(chan uint64, 10)
	testkit.Go(t, func(ctx context.Context) error {
		failures := 2
		b.Consume(ctx, bus.Consumer{Name: "c", Stream: bus.Control}, func(_ context.Context, batch []bus.Message) error {
			calls <- batch[0].Sequence
			failures--
			if failures >= 0 {
				return errors.New("not now")
			}
			return nil
		})
		return nil
	})

	for range 3 {
		require.EqualValues(t, 1, testkit.Receive(t, calls))
	}
}

func TestAnOperatorsLimitStaysAndItsLossIsReported(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	limitMessages(t, b, 8)
	require.NoError(t, b.EnsureStreams(t.Context()))

	missed := make(chan [2]uint64, 10)
	consumer := bus.Consumer{
		Name:   "c",
		Stream: bus.Control,
		Missed: func(first, last uint64) { missed <- [2]uint64{first, last} },
	}
	numbers, stop := consumeNumbers(t, b, consumer)
	publishNumbers(t, b, 1, 1)
	require.EqualValues(t, 1, testkit.Receive(t, numbers))
	stop()

	publishNumbers(t, b, 2, 20)
	numbers, _ = consumeNumbers(t, b, consumer)
	require.Equal(t, [2]uint64{2, 12}, testkit.Receive(t, missed))
	require.EqualValues(t, 13, testkit.Receive(t, numbers))
}

func TestWaitForRoomHoldsUntilTheRecorderCatchesUp(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	limitMessages(t, b, 8)
	publishNumbers(t, b, 1, 4)

	waits := 0
	state, err := b.WaitForRoom(t.Context(), bus.Control, func(bus.StreamState) {
		waits++
		if waits == 2 {
			consumeNumbers(t, b, bus.Consumer{Name: bus.RecorderConsumer, Stream: bus.Control})
		}
	})

	require.NoError(t, err)
	require.GreaterOrEqual(t, waits, 2)
	require.LessOrEqual(t, state.Unrecorded, uint64(2))
}

func TestALiveViewSkipsImportsRubbishAndMisplacedEvents(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)

	imported := numberedFault(1)
	imported.Imported = true
	require.NoError(t, b.Publish(t.Context(), imported))

	forged, err := events.Marshal(&events.Grant{Envelope: source.Next(events.TypeGrant, time.Now()), Node: "a"})
	require.NoError(t, err)
	for _, body := range [][]byte{[]byte("rubbish"), forged} {
		_, err = b.JetStream().Publish(t.Context(), events.Filter(events.TypeFault, "a"), body)
		require.NoError(t, err)
	}

	last := numberedFault(2)
	require.NoError(t, b.Publish(t.Context(), last))

	ctx, caughtUp := context.WithTimeout(t.Context(), testkit.Patience)
	var seen []events.Event
	view := bus.View{Types: events.Types(), Live: true, CaughtUp: caughtUp}
	b.Follow(ctx, view, func(e events.Event) { seen = append(seen, e) })
	require.ErrorIs(t, ctx.Err(), context.Canceled)
	require.Equal(t, []events.Event{last}, seen)
}

// signalOn is a log's output that signals each line that holds the text.
type signalOn struct {
	text string
	seen chan struct{}
}

func (s signalOn) Write(line []byte) (int, error) {
	if strings.Contains(string(line), s.text) {
		select {
		case s.seen <- struct{}{}:
		default:
		}
	}
	return len(line), nil
}

func TestOneLeadsAndTheStandbyFollowsWithAHigherTerm(t *testing.T) {
	t.Parallel()
	server := testkit.NATS(t)
	standingBy := signalOn{text: "another replica leads", seen: make(chan struct{}, 1)}
	terms := make(chan uint64, 10) // 0 when a leader stands down
	contend := func() (stop func()) {
		b := must(bus.Connect(bus.Options{URL: server.URL, Log: slog.New(slog.NewTextHandler(standingBy, nil))}))
		t.Cleanup(b.Close)
		return testkit.Go(t, func(ctx context.Context) error {
			return b.Lead(ctx, "job", func(ctx context.Context, term uint64) error {
				terms <- term
				<-ctx.Done()
				terms <- 0
				return nil
			})
		})
	}

	stopFirst := contend()
	first := testkit.Receive(t, terms)
	contend()
	testkit.Receive(t, standingBy.seen)

	leases := must(bus.OpenRawBucket(t.Context(), server.Bus(), bus.BucketConfig{Name: "GPUYARD_LEADERS"}))
	testkit.Await(t, func() error {
		if must(leases.Get(t.Context(), "job")).Revision == first {
			return errors.New("the lease has not been renewed")
		}
		return nil
	})

	stopFirst()
	require.Zero(t, testkit.Receive(t, terms))
	require.Greater(t, testkit.Receive(t, terms), first)
}

func TestRequestsCarryRepliesAndRefusals(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	_, err := bus.Request[int](t.Context(), b, "halve", 4)
	require.ErrorIs(t, err, bus.ErrNoService)

	calls := make(chan int, 10)
	stop, err := bus.Serve(t.Context(), b, "halve", func(_ context.Context, n int) (int, error) {
		calls <- n
		if n%2 == 1 {
			return 0, &bus.Error{Code: "odd", Message: "give an even number"}
		}
		return n / 2, nil
	})
	require.NoError(t, err)

	misdirected := &nats.Msg{Subject: "gpuyard.rpc.v1.halve", Reply: "gpuyard.v1.grant.a", Data: []byte("6")}
	require.NoError(t, b.Conn().PublishMsg(misdirected))

	half, err := bus.Request[int](t.Context(), b, "halve", 4)
	require.NoError(t, err)
	require.Equal(t, 2, half)

	_, err = bus.Request[int](t.Context(), b, "halve", 3)
	require.Equal(t, &bus.Error{Code: "odd", Message: "give an even number"}, err)
	_, err = bus.Request[int](t.Context(), b, "halve", "four")
	require.ErrorContains(t, err, "not the JSON")

	stop()
	require.Len(t, calls, 2, "a request that wants its reply on an event's subject is not served")
}

func TestAStreamIsNotCreatedAgainWhileItIsBeingDeleted(t *testing.T) {
	t.Parallel()
	server := testkit.NATS(t)
	b := server.Bus()
	operator := server.Bus()

	// These create the stream again as soon as they find it missing.
	for range 4 {
		testkit.Go(t, func(ctx context.Context) error {
			for retry.Sleep(ctx, 100*time.Microsecond) {
				_, _ = b.State(ctx, bus.Control)
			}
			return nil
		})
	}

	for range 3 {
		publishNumbers(t, b, 1, 3)
		for i := range 200 { // each takes the server a while to delete
			config := jetstream.ConsumerConfig{Durable: strconv.Itoa(i)}
			_, err := b.JetStream().CreateConsumer(t.Context(), string(bus.Control), config)
			require.NoError(t, err)
		}

		require.NoError(t, operator.JetStream().DeleteStream(t.Context(), string(bus.Control)))
		require.NoError(t, b.Publish(t.Context(), numberedFault(4)))

		state, err := b.State(t.Context(), bus.Control)
		require.NoError(t, err)
		require.EqualValues(t, 1, state.LastSequence, "the new stream has nothing of the old one")
	}
}
