package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
)

func TestFaultsAndIdleGPUsArePostedOnceThroughAnOutageOfTheReceiver(t *testing.T) {
	// The receiver refuses the first three posts.
	var calls atomic.Int64
	texts := make(chan string, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m message
		if calls.Add(1) <= 3 || json.NewDecoder(r.Body).Decode(&m) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		texts <- m.Text
	}))
	defer receiver.Close()

	// The simulated fleet loses a GPU at 03:10.
	b := testkit.Bus(t)
	fleet := sim.NewFleet(sim.FleetConfig{})
	subscription := client.Subscription{Name: "test", Since: time.Now()}
	for minute := range 40 {
		at := time.Date(2026, 1, 1, 3, minute, 0, 0, time.UTC)
		require.NoError(t, b.Publish(t.Context(), fleet.Tick(at, time.Minute)...))
	}

	stop := testkit.Go(t, func(ctx context.Context) error {
		return watch(ctx, client.Over(b, nil), subscription, webhook(receiver.URL), 30*time.Minute)
	})

	gpu := func(part int) string {
		_, id := fleet.GPU(part)
		return id
	}
	want := []string{
		"[simulated] xid on " + gpu(7) + ": the GPU has fallen off the bus",
		"[simulated] lost on " + gpu(7) + ": the GPU does not answer",
		"[simulated] slurm:speech/40112 has held " + gpu(6) + " idle for 30m0s",
		"[simulated] k8s:vision/notebook/jupyter has held " + gpu(9) + " idle for 30m0s",
	}

	var got []string
	for range want {
		got = append(got, testkit.Receive(t, texts))
	}
	stop()

	require.ElementsMatch(t, want, got)
	require.Empty(t, texts)
}
