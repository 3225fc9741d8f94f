package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestASubscriptionKeepsItsPlaceAndAStuckOneHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	c := client.Over(b, nil)
	source := events.NewSource("test")

	publish := func(node, detail string) {
		fault := &events.Fault{Envelope: source.Next(events.TypeFault, time.Now()), Node: node, Detail: detail}
		require.NoError(t, b.Publish(t.Context(), fault))
	}
	subscribe := func(s client.Subscription) (<-chan string, func()) {
		details := make(chan string)
		return details, testkit.Go(t, func(ctx context.Context) error {
			return client.Subscribe(ctx, c, s, func(ctx context.Context, f *events.Fault) error {
				select {
				case details <- f.Detail:
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})
	}

	publish("a.1", "before")
	since := time.Now()
	subscribe(client.Subscription{Name: "stuck", Since: since}) // nobody takes its events
	details, stop := subscribe(client.Subscription{Name: "mine", Key: "a.1", Since: since})

	publish("b", "another node's")
	publish("a.1", "first")
	require.Equal(t, "first", testkit.Receive(t, details))
	stop()

	publish("a.1", "while away")
	details, _ = subscribe(client.Subscription{Name: "mine", Key: "a.1"})
	require.Equal(t, "while away", testkit.Receive(t, details))

	ignore := func(context.Context, *events.Fault) error { return nil }
	require.ErrorContains(t, client.Subscribe(t.Context(), c, client.Subscription{Name: "a.b"}, ignore), "letters, digits")
}

func TestASubscriptionToActionsGetsNoLaterTypeOfTheirStream(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	since := time.Now()

	_, err := b.JetStream().Publish(t.Context(), "gpuyard.fleet.v1.finding.a", []byte("later"))
	require.NoError(t, err)
	sent := &events.Action{Envelope: events.NewSource("test").Next(events.TypeAction, since), Node: "a"}
	require.NoError(t, b.Publish(t.Context(), sent))

	actions := make(chan *events.Action, 1)
	testkit.Go(t, func(ctx context.Context) error {
		subscription := client.Subscription{Name: "scaler", Since: since}
		return client.Subscribe(ctx, client.Over(b, nil), subscription, func(_ context.Context, a *events.Action) error {
			actions <- a
			return nil
		})
	})
	require.Equal(t, sent, testkit.Receive(t, actions))
}
