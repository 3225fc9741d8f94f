package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

func TestAnActionIsStoredOnceAndExpiresWithTheOtherEvents(t *testing.T) {
	s, url := migrated(t)
	action := &events.Action{
		Envelope: events.NewSource("test").Next(events.TypeAction, noon),
		Kind:     events.ActionEmptied,
		Outcome:  events.OutcomeDone,
	}
	write(t, s.NewWriter(), action)
	write(t, s.NewWriter(), action)

	countAfter := func(span time.Duration) int {
		_, err := s.Expire(t.Context(), noon.Add(span), Retention{Samples: day, Requests: day, Events: 100 * day})
		require.NoError(t, err)
		return count(t, url, `gpuyard.actions`)
	}
	require.Equal(t, 1, countAfter(99*day))
	require.Zero(t, countAfter(140*day))
}
