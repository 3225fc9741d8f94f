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
	gpusPerNode = 4
	callers     = 4
	interval    = 5 * time.Second
)

// BenchmarkGrants times requests for any node, from the client's call to its answer, with the ledger
// stored in JetStream. The fleet is simulated: each node measures itself every five seconds, at random
// loads, and there is a standing grant for every two GPUs. Each grant is released before its caller
// asks again. The larger fleet's run also reports its p99 over the smaller one's.
func BenchmarkGrants(b *testing.B) {
	for _, pack := range []bool{false, true} {
		var small time.Duration
		for _, gpus := range []int{100, 10_000} {
			b.Run(fmt.Sprintf("pack=%v/gpus=%d", pack, gpus), func(b *testing.B) {
				c := startFleet(b, gpus, pack)
				var took []time.Duration
				for b.Loop() {
					took = append(took, grantMany(b, c, 1000, true)...)
				}
				slices.Sort(took)
				p99 := took[len(took)*99/100]
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(len(took))/b.Elapsed().Seconds(), "grants/s")
				b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
				b.ReportMetric(p99.Seconds()*1000, "p99-ms")
				if gpus == 100 {
					small = p99
				} else if small > 0 {
					b.ReportMetric(float64(p99)/float64(small), "p99-ratio")
				}
			})
		}
	}
}

func startFleet(b *testing.B, gpus int, pack bool) *client.Client {
	nats := testkit.NATS(b)
	service, producers, c := nats.Bus(), nats.Bus(), client.Over(nats.Bus(), nil)
	testkit.Go(b, func(ctx context.Context) error {
		return admission.Run(ctx, admission.Config{Bus: service, Pack: pack, Lease: time.Hour})
	})
	testkit.Go(b, func(ctx context.Context) error { measure(ctx, producers, gpus/gpusPerNode); return nil })
	time.Sleep(interval)
	testkit.Await(b, func() error {
		l, err := c.List(b.Context(), grants.Query{Rooms: true})
		if err == nil && len(l.Rooms) < gpus {
			err = fmt.Errorf("only %d GPUs", len(l.Rooms))
		}
		return err
	})
	grantMany(b, c, gpus/2, false)
	grantMany(b, c, 1000, true)
	return c
}

// measure staggers the nodes' ticks over the interval, as producers do.
func measure(ctx context.Context, to *bus.Bus, nodes int) {
	source, random, began, sent := events.NewSource("benchmark"), rand.New(rand.NewPCG(1, 2)), time.Now(), 0
	retry.Every(ctx, 5*time.Millisecond, func() {
		var batch []events.Event
		for ; sent < int(time.Since(began)*time.Duration(nodes)/interval); sent++ {
			m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: fmt.Sprint("node-", sent%nodes)}
			m.Simulated = true
			for i := range gpusPerNode {
				id, used := fmt.Sprint(m.Node, "/GPU-", i), events.Bytes(random.Int64N(40*gib))
				m.Devices = append(m.Devices, events.Device{
					Vendor: events.VendorNVIDIA, DeviceIdentifier: fmt.Sprint("GPU-", i), GPUID: id, Health: new(events.HealthOK),
					MemoryTotalBytes: new(int64(80 * gib)), MemoryUsed: &used, ComputeUtilization: new(events.Percent(100 * random.Float64())),
				})
				m.Processes = append(m.Processes, events.Process{Vendor: events.VendorNVIDIA, GPUID: id, ProcessID: int64(100 + i), MemoryUsed: &used})
			}
			batch = append(batch, m)
		}
		_ = to.Publish(ctx, batch...) // without measurements the requests are refused, which fails the benchmark
	})
}

func grantMany(b *testing.B, c *client.Client, count int, release bool) []time.Duration {
	took := make([]time.Duration, count)
	var working sync.WaitGroup
	for caller := range callers {
		working.Go(func() {
			for i := caller; i < count; i += callers {
				r := grants.Request{RequestID: events.NewID(), UserName: fmt.Sprint("user-", caller), Bytes: 8 * gib, AllowSimulated: true}
				began := time.Now()
				_, err := c.Reserve(b.Context(), r)
				if took[i] = time.Since(began); err == nil && release {
					err = c.Release(b.Context(), grants.Release{RequestID: r.RequestID})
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
