package compose_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// attemptTimeout bounds one attempt at a NATS request, which may have gone to a server that is down.
const attemptTimeout = 2 * time.Second

// probe waits until one service is seen to work, and fails the test if it never is.
type probe func(t *testing.T)

// awaitAll runs the probes one after another.
func awaitAll(t *testing.T, probes []probe) {
	for _, await := range probes {
		await(t)
	}
}

// controlProbes cover the services that decide, which must work without PostgreSQL.
func (c *chaos) controlProbes() []probe {
	return []probe{c.admissionProbe("load-2"), c.probePlanner}
}

// allProbes adds the probes that need PostgreSQL to controlProbes.
func (c *chaos) allProbes() []probe {
	return append(c.controlProbes(), c.probeRecorder, c.trendsProbe("load-2"))
}

// probeRecorder waits until a measurement that is made from now on is in SQL.
func (c *chaos) probeRecorder(t *testing.T) {
	// PostgreSQL's recovery from a crash is slow on a busy machine, so it gets a wait of its own.
	testkit.AwaitValue(t, 1, c.database, "SELECT 1")

	const hasNewSample = "SELECT EXISTS (SELECT FROM gpuyard.gpu_samples WHERE gpu_id = 'load-2/index-0' AND time > $1)"
	testkit.AwaitValue(t, true, c.database, hasNewSample, time.Now())
}

// trendsProbe returns a probe that waits for a new trend of a node. One that is dated in the future does not count.
func (c *chaos) trendsProbe(node string) probe {
	return func(t *testing.T) {
		const hasNewTrend = "SELECT EXISTS (SELECT FROM gpuyard.trends WHERE node = $1 AND time BETWEEN $2 AND now())"
		testkit.AwaitValue(t, true, c.database, hasNewTrend, node, time.Now())
	}
}

// probePlanner waits until the planner answers a request for its moves.
func (c *chaos) probePlanner(t *testing.T) {
	testkit.Await(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), attemptTimeout)
		defer cancel()
		_, err := bus.Request[moveapi.Listing](ctx, c.admin, moveapi.CallList, moveapi.Filter{Node: machineName})
		return err
	})
}

// admissionProbe returns a probe that waits until it gets a grant on a node, and then releases it.
func (c *chaos) admissionProbe(node string) probe {
	return func(t *testing.T) {
		var lease *client.Lease
		testkit.Await(t, func() (err error) {
			lease, err = c.acquire(t, node)
			return err
		})
		require.NoError(t, lease.Release(t.Context()))
	}
}

// acquire asks for one MiB on a node, without joining the queue.
func (c *chaos) acquire(t *testing.T, node string) (*client.Lease, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()

	request := grants.Request{
		UserName:       "probe",
		Node:           node,
		Bytes:          1 << 20,
		AllowSimulated: true,
	}
	return c.user.Acquire(ctx, request, nil)
}
