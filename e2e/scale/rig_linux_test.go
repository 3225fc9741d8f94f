package scale

import (
	"context"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	gpusPerNode = 8
	interval    = 5 * time.Second
)

var services = []string{"recorder", "trends", "planner", "admission"}

// rig is a process for each service, PostgreSQL with its default durability, and NATS in this process beside the load.
type rig struct {
	b        *testing.B
	bus      *bus.Bus
	database string
	pids     map[string]int
	metrics  map[string]string
}

func newRig(b *testing.B) *rig {
	postgres, err := stack.StartPostgres(b.Context(), stack.PostgresConfig{Dir: b.TempDir(), OwnerPassword: events.NewID(), ReaderPassword: events.NewID()})
	require.NoError(b, err)
	b.Cleanup(postgres.Stop)
	nats := testkit.NATS(b)
	r := &rig{b: b, bus: nats.Bus(), database: postgres.URL(stack.Database), metrics: map[string]string{},
		pids: map[string]int{"nats+load": os.Getpid(), "postgres": postgres.PID()}}
	for _, name := range services {
		r.metrics[name] = testkit.FreeAddress(b)
		r.pids[name] = testkit.Start(b, "GPUYARD_DATABASE_URL="+r.database, name, "--nats-url", nats.URL, "--metrics-listen", r.metrics[name]).Cmd.Process.Pid
	}
	testkit.AwaitValue(b, 0, r.database, "SELECT count(*) FROM gpuyard.gpu_hourly")
	return r
}

// load publishes each node's tick at its own moment of the interval, as separate producers would. stop returns the device rows sent.
func (r *rig) load(gpus int) (stop func() int) {
	const slices = 100
	fleet, sent := sim.NewFleet(sim.FleetConfig{Nodes: gpus / gpusPerNode, GPUs: gpusPerNode}), 0
	ctx, cancel := context.WithCancel(r.b.Context())
	done := make(chan error, 1)
	go func() {
		began := time.Now().Truncate(time.Microsecond)
		for step := 0; ; step++ {
			at := began.Add(time.Duration(step) * interval / slices)
			if !retry.Sleep(ctx, time.Until(at)) {
				done <- nil
				return
			}
			var batch []events.Event
			for node := step % slices; node < fleet.Nodes(); node += slices {
				batch, sent = append(batch, fleet.NodeTick(node, at, interval)...), sent+gpusPerNode
			}
			if err := retry.Until(r.b.Context(), func() error { return r.bus.Publish(r.b.Context(), batch...) }, nil); err != nil {
				done <- err
				return
			}
		}
	}()
	return func() int {
		cancel()
		require.NoError(r.b, <-done)
		return sent
	}
}

// reading is the rig at one moment.
type reading struct {
	at time.Time
	// recorderLag is the age of the newest sample in SQL, and trendsLag how long a measurement waits for trends.
	recorderLag, trendsLag float64
	// rollupLag is how far the rollups are behind, which is up to a minute and a quarter at rest.
	rollupLag             float64
	mebibytes, cpuSeconds map[string]float64
}

func (r *rig) read() reading {
	now := reading{at: time.Now(), mebibytes: map[string]float64{}, cpuSeconds: map[string]float64{}}
	now.recorderLag = testkit.Value[float64](r.b, r.database,
		"SELECT coalesce(extract(epoch FROM now() - max(time)), 0)::float8 FROM gpuyard_store.gpu_samples")
	now.rollupLag = testkit.Value[float64](r.b, r.database,
		"SELECT coalesce(extract(epoch FROM now() - max(summed)), 0)::float8 FROM gpuyard_store.watermarks")
	now.trendsLag = r.metric("trends", "gpuyard_trends_lag_seconds")
	for name, pid := range r.pids {
		now.cpuSeconds[name] = testkit.CPUSeconds(r.b, pid, name == "postgres")
		process, err := procfs.NewProc(pid)
		require.NoError(r.b, err)
		status, err := process.NewStatus()
		require.NoError(r.b, err)
		now.mebibytes[name] = float64(status.VmRSS) / (1 << 20)
	}
	return now
}

func (r *rig) metric(service, name string) float64 {
	response, err := http.Get("http://" + r.metrics[service] + "/metrics")
	require.NoError(r.b, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(r.b, err)
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(page)
	require.NotNil(r.b, match, name)
	value, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(r.b, err)
	return value
}

// watch takes a reading on each interval, for a span.
func (r *rig) watch(span time.Duration) (readings []reading) {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(interval) {
		readings = append(readings, r.read())
	}
	return append(readings, r.read())
}
