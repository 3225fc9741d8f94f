package bus_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestARequestIsRepeatedUntilAServiceAnswers(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	double := func(_ context.Context, n int) (int, error) { return 2 * n, nil }
	startService := func(err error) {
		require.ErrorIs(t, err, bus.ErrNoService)
		t.Cleanup(must(bus.Serve(t.Context(), b, "double", double)))
	}

	reply, err := bus.RequestWithRetry[int](t.Context(), b, "double", 4, bus.Retry{Failed: startService})
	require.NoError(t, err)
	assert.Equal(t, 8, reply)
}

func TestOnlyAFinalRefusalOrTheContextEndsTheRetries(t *testing.T) {
	t.Parallel()
	b := testkit.Bus(t)
	refuse := func(_ context.Context, code string) (int, error) {
		return 0, &bus.Error{Code: code, Message: "refused as " + code}
	}
	t.Cleanup(must(bus.Serve(t.Context(), b, "refuse", refuse)))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	policy := bus.Retry{
		Final:  func(err error) bool { return bus.IsRefusal(err, "gone") },
		Failed: func(error) { cancel() },
	}

	for _, code := range []string{bus.CodeInvalid, "gone"} {
		_, err := bus.RequestWithRetry[int](ctx, b, "refuse", code, policy)
		require.Equal(t, &bus.Error{Code: code, Message: "refused as " + code}, err)
	}

	_, err := bus.RequestWithRetry[int](ctx, b, "refuse", bus.CodeBusy, policy)
	require.EqualError(t, err, "refused as busy")
	assert.ErrorIs(t, err, context.Canceled)
}
