package admission_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission"
)

const gib = 1 << 30

// rig is two replicas and a client on one NATS server.
type rig struct {
	ctx      context.Context
	bus      *bus.Bus
	client   *client.Client
	replicas []*ops.Service
}

// start runs two replicas, and a node called a with one idle GPU that has 100 GiB to grant.
func start(t *testing.T) *rig {
	t.Parallel()
	nats := testkit.NATS(t)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)

	c, err := client.Connect(client.Options{URL: nats.URL})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	r := &rig{ctx: ctx, bus: nats.Bus(), client: c}

	source := events.NewSource("test")
	measure := func(ctx context.Context) error {
		return r.bus.Publish(ctx, &events.Measurement{
			Envelope: source.Next(events.TypeMeasurement, time.Now()),
			Node:     "a",
			Devices: []events.Device{{
				Vendor:           events.VendorNVIDIA,
				GPUID:            "a/GPU-a",
				MemoryTotalBytes: new(int64(100 * gib)),
				MemoryUsed:       new(events.Bytes(0)),
			}},
		})
	}
	require.NoError(t, measure(ctx))
	testkit.Go(t, func(ctx context.Context) error {
		retry.Every(ctx, 200*time.Millisecond, func() { _ = measure(ctx) })
		return nil
	})

	for range 2 {
		config := admission.Config{Bus: nats.Bus(), Ops: ops.New("admission"), HeadroomBytes: new(int64(0))}
		r.replicas = append(r.replicas, config.Ops)
		testkit.Go(t, func(ctx context.Context) error { return admission.Run(ctx, config) })
	}
	testkit.Await(t, func() error { return ops.Ready(ctx, r.replicas...) })
	return r
}

// gauge adds up a metric over the replicas.
func (r *rig) gauge(t *testing.T, name string) (sum float64) {
	for _, replica := range r.replicas {
		families, err := replica.Registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			if family.GetName() == "gpuyard_admission_"+name {
				sum += family.GetMetric()[0].GetGauge().GetValue()
			}
		}
	}
	return sum
}

func TestABurstGetsExactlyWhatIsFreeAndEveryAnswerIsRecorded(t *testing.T) {
	const requests = 600
	r := start(t)
	recorded := testkit.Events[*events.Grant](t, r.bus, events.TypeGrant)

	var granted atomic.Int64
	var asking sync.WaitGroup
	for i := range requests {
		asking.Go(func() {
			request := grants.Request{RequestID: fmt.Sprint(i), Bytes: gib, LeaseMS: time.Hour.Milliseconds()}
			_, err := r.client.Reserve(r.ctx, request)
			if refusal, refused := errors.AsType[*client.Refusal](err); refused {
				assert.Equal(t, grants.NoRoom, refusal.Cause)
			} else if assert.NoError(t, err) {
				granted.Add(1)
			}
		})
	}
	asking.Wait()

	assert.EqualValues(t, 100, granted.Load())
	assert.Equal(t, 1.0, r.gauge(t, "leader"))
	assert.Equal(t, float64(100*gib), r.gauge(t, "granted_bytes"))

	answered := map[string]bool{}
	for len(answered) < requests {
		answered[testkit.Receive(t, recorded).GrantID] = true
	}
}

func TestAWaiterWhoGivesUpLeavesTheQueue(t *testing.T) {
	r := start(t)
	lease, err := r.client.Acquire(r.ctx, grants.Request{Whole: true}, nil)
	require.NoError(t, err)

	waiting, giveUp := context.WithCancel(r.ctx)
	_, err = r.client.Acquire(waiting, grants.Request{Bytes: gib, Wait: true}, func(d grants.Decision) {
		if d.Position == 1 {
			giveUp()
		}
	})
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, lease.Release(r.ctx))
	require.NoError(t, lease.Release(r.ctx))
	testkit.Await(t, func() error {
		listing, err := r.client.List(r.ctx, grants.Query{})
		if len(listing.Grants)+len(listing.Waiters) > 0 {
			return fmt.Errorf("still listed: %+v", listing)
		}
		return err
	})
}

func TestOtherLanguagesSendPlainJSON(t *testing.T) {
	r := start(t)
	for _, exchange := range []struct {
		call string
		body string
		want string
	}{
		{"acquire", `{"request_id": "r", "user_name": "ana", "node": "a", "bytes": 21474836480, "wait": true}`, `"state":"granted"`},
		{"renew", `{"request_id": "r"}`, `"state":"granted"`},
		{"release", `{"request_id": "r"}`, `"cause":"released"`},
		{"acquire", `{"bytes": "20GiB"}`, `"code":"invalid"`},
		{"acquire", ``, `request_id is missing`},
	} {
		reply, err := r.bus.Conn().RequestWithContext(r.ctx, "gpuyard.rpc.v1.grant."+exchange.call, []byte(exchange.body))
		require.NoError(t, err)
		assert.Contains(t, string(reply.Data), exchange.want)
	}
}

func TestALeaseComesBackAfterTheLedgerIsLost(t *testing.T) {
	r := start(t)
	recorded := testkit.Events[*events.Grant](t, r.bus, events.TypeGrant)

	lease, err := r.client.Acquire(r.ctx, grants.Request{Node: "a", Bytes: 60 * gib, LeaseMS: 2000}, nil)
	require.NoError(t, err)
	first := testkit.Receive(t, recorded)

	// The drain is a write, which finds that the bucket is gone.
	require.NoError(t, r.bus.JetStream().DeleteKeyValue(r.ctx, "GPUYARD_LEDGER"))
	_, err = r.client.Drain(r.ctx, grants.DrainRequest{GPU: "a"})
	require.NoError(t, err)
	_, err = r.client.Undrain(r.ctx, grants.DrainRequest{GPU: "a"})
	require.NoError(t, err)

	again := testkit.Receive(t, recorded)
	for again.Action != events.GrantGranted {
		again = testkit.Receive(t, recorded)
	}
	assert.Equal(t, first.GrantID, again.GrantID)
	require.NoError(t, lease.Release(r.ctx))
}
