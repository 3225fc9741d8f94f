package client_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

func TestACallThatNobodyAnswersSaysWhatToStart(t *testing.T) {
	t.Parallel()
	c := client.Over(testkit.Bus(t), nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	giveUp := func(grants.Decision) { cancel() }
	_, err := c.Acquire(ctx, grants.Request{Bytes: 1}, giveUp)

	require.ErrorContains(t, err, "check that `gpuyard admission` or `gpuyard up` runs")
	assert.ErrorIs(t, err, bus.ErrNoService)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestACallThatIsForbiddenOrOnAClosedConnectionIsNotRepeated(t *testing.T) {
	t.Parallel()
	secrets, err := access.Ensure(t.TempDir())
	require.NoError(t, err)
	server, err := stack.StartNATS(stack.NATSConfig{Dir: t.TempDir(), Secrets: secrets})
	require.NoError(t, err)
	t.Cleanup(server.Stop)

	b := testkit.Connect(t, secrets.URL(access.User, "nats", server.Address()))
	c := client.Over(b, nil)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()

	_, err = c.Drain(ctx, grants.DrainRequest{GPU: "n/0"})
	require.EqualError(t, err, "this NATS user may not call gpu.drain: use an operator's credentials")

	b.Close()
	_, err = c.List(ctx, grants.Query{})
	require.ErrorContains(t, err, "not connected to NATS")
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}
