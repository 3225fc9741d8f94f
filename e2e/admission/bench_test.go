package admission

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission"
)

const (
	smallFleet  = 100 // GPUs
	largeFleet  = 10_000
	gpusPerNode = 4
	callers     = 4
	interval    = 5 * time.Second // between a node's measurements
)

// BenchmarkGrants times requests for any node, from the client's call to its answer, with the ledger
// stored in JetStream. The fleet is simulated: each node measures itself every five seconds, at random
// loads, and there is a standing grant for every two GPUs. Each grant is released before its caller
// asks again. The larger fleet's run also reports its p99 over the smaller one's.
func BenchmarkGrants(b *testing.B) {
	for _, pack := range []bool{false, true} {
		var smallP99 time.Duration
		for _, gpus := range []int{smallFleet, largeFleet} {
			b.Run(fmt.Sprintf("pack=%v/gpus=%d", pack, gpus), func(b *testing.B) {
				p99 := timeGrants(b, startFleet(b, gpus, pack))
				if gpus == smallFleet {
					smallP99 = p99
				} else if smallP99 > 0 {
					b.ReportMetric(float64(p99)/float64(smallP99), "p99-ratio")
				}
			})
		}
	}
}

// timeGrants runs the benchmark's loop, and reports its rate and latencies.
func timeGrants(b *testing.B, c *client.Client) (p99 time.Duration) {
	var took []time.Duration
	for b.Loop() {
		took = append(took, grantMany(b, c, 1000, true)...)
	}

	slices.Sort(took)
	p99 = took[len(took)*99/100]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(took))/b.Elapsed().Seconds(), "grants/s")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(p99.Seconds()*1000, "p99-ms")
	return p99
}

// startFleet runs admission over a simulated fleet, makes the standing grants, and warms up.
func startFleet(b *testing.B, gpus int, pack bool) *client.Client {
	nats := testkit.NATS(b)
	serviceBus := nats.Bus()
	producerBus := nats.Bus()
	c := client.Over(nats.Bus(), nil)

	testkit.Go(b, func(ctx context.Context) error {
		return admission.Run(ctx, admission.Config{Bus: serviceBus, Pack: pack, Lease: time.Hour})
	})
	testkit.Go(b, func(ctx context.Context) error {
		publishMeasurements(ctx, producerBus, gpus/gpusPerNode)
		return nil
	})

	time.Sleep(interval) // The last node is not measured before this, so listing the fleet sooner is wasted work.
	testkit.Await(b, func() error {
		listing, err := c.List(b.Context(), grants.Query{Rooms: true})
		if err == nil && len(listing.Rooms) < gpus {
			return fmt.Errorf("only %d GPUs", len(listing.Rooms))
		}
		return err
	})

	grantMany(b, c, gpus/2, false)
	grantMany(b, c, 1000, true)
	return c
}

// publishMeasurements staggers the nodes' measurements over the interval, as producers do.
func publishMeasurements(ctx context.Context, to *bus.Bus, nodes int) {
	source := events.NewSource("benchmark")
	random := rand.New(rand.NewPCG(1, 2))
	began := time.Now()
	sent := 0

	retry.Every(ctx, 5*time.Millisecond, func() {
		var batch []events.Event
		for sent < int(time.Since(began)*time.Duration(nodes)/interval) {
			batch = append(batch, randomMeasurement(source, random, fmt.Sprint("node-", sent%nodes)))
			sent++
		}
		_ = to.Publish(ctx, batch...) // Without measurements the requests are refused, which fails the benchmark.
	})
}

// randomMeasurement shows one process on each of a node's GPUs, which uses up to half of its memory.
func randomMeasurement(source *events.Source, random *rand.Rand, node string) *events.Measurement {
	m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: node}
	m.Simulated = true

	for i := range gpusPerNode {
		gpuID := fmt.Sprint(node, "/GPU-", i)
		used := events.Bytes(random.Int64N(40 * gib))
		m.Devices = append(m.Devices, events.Device{
			Vendor:             events.VendorNVIDIA,
			DeviceIdentifier:   fmt.Sprint("GPU-", i),
			GPUID:              gpuID,
			Health:             new(events.HealthOK),
			MemoryTotalBytes:   new(int64(80 * gib)),
			MemoryUsed:         &used,
			ComputeUtilization: new(events.Percent(100 * random.Float64())),
		})
		m.Processes = append(m.Processes, events.Process{
			Vendor:     events.VendorNVIDIA,
			GPUID:      gpuID,
			ProcessID:  int64(100 + i),
			MemoryUsed: &used,
		})
	}
	return m
}

// grantMany shares count requests among the callers, and returns how long each took.
func grantMany(b *testing.B, c *client.Client, count int, release bool) []time.Duration {
	took := make([]time.Duration, count)
	var working sync.WaitGroup
	for caller := range callers {
		working.Go(func() {
			for i := caller; i < count; i += callers {
				request := grants.Request{
					RequestID:      events.NewID(),
					UserName:       fmt.Sprint("user-", caller),
					Bytes:          8 * gib,
					AllowSimulated: true,
				}

				began := time.Now()
				_, err := c.Reserve(b.Context(), request)
				took[i] = time.Since(began)

				if err == nil && release {
					err = c.Release(b.Context(), grants.Release{RequestID: request.RequestID})
				}
				if !assert.NoError(b, err) {
					return
				}
			}
		})
	}

	working.Wait()
	require.False(b, b.Failed())
	return took
}
