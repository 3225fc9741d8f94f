package prometheus

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/services/recorder"
)

const (
	benchNodes  = 8
	gpusPerNode = 8
	day         = 24 * time.Hour
)

// exported holds what dcgm-exporter's default counters give that an import reads, each with the range of its noise.
var exported = map[string]struct{ least, most, step float64 }{
	"DCGM_FI_DEV_GPU_UTIL":                    {0, 100, 1},
	"DCGM_FI_DEV_MEM_COPY_UTIL":               {0, 100, 1},
	"DCGM_FI_DEV_ENC_UTIL":                    {0, 0, 1},
	"DCGM_FI_DEV_DEC_UTIL":                    {0, 0, 1},
	"DCGM_FI_DEV_FB_USED":                     {60000, 60000, 1},
	"DCGM_FI_DEV_FB_FREE":                     {21000, 21000, 1},
	"DCGM_FI_DEV_FB_RESERVED":                 {559, 559, 1},
	"DCGM_FI_DEV_POWER_USAGE":                 {70, 700, 0.125},
	"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION":    {1e9, 2e9, 1},
	"DCGM_FI_DEV_GPU_TEMP":                    {30, 80, 1},
	"DCGM_FI_DEV_MEMORY_TEMP":                 {30, 80, 1},
	"DCGM_FI_DEV_SM_CLOCK":                    {1200, 1980, 15},
	"DCGM_FI_DEV_MEM_CLOCK":                   {2619, 2619, 1},
	"DCGM_FI_DEV_PCIE_REPLAY_COUNTER":         {0, 0, 1},
	"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS":   {0, 0, 1},
	"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": {0, 0, 1},
	"DCGM_FI_DEV_ROW_REMAP_FAILURE":           {0, 0, 1},
	"DCGM_FI_PROF_GR_ENGINE_ACTIVE":           {0, 1, 1.0 / 64},
	"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE":         {0, 1, 1.0 / 64},
	"DCGM_FI_PROF_DRAM_ACTIVE":                {0, 1, 1.0 / 64},
}

// writeWeek stores a week in which each GPU gets a new pod every six hours.
func writeWeek(s server) {
	const chunk = 30 * time.Minute
	random := rand.New(rand.NewPCG(1, 1))
	values := make([]float64, chunk/cadence)

	for offset := time.Duration(0); offset < 7*day; offset += chunk {
		batch := samples{}
		for gpu := range benchNodes * gpusPerNode {
			node := fmt.Sprint("node-", gpu/gpusPerNode)
			held := card(node, gpu%gpusPerNode, "NVIDIA H100 80GB HBM3").with("Hostname", node,
				"namespace", "research", "pod", fmt.Sprint("train-", gpu, "-", int(offset.Hours())/6), "container", "main")
			first := start.Add(offset + time.Duration(gpu/gpusPerNode)*time.Second)

			for name, noise := range exported {
				for i := range values {
					values[i] = noise.least + noise.step*math.Round(random.Float64()*(noise.most-noise.least)/noise.step)
				}
				batch.add(name, held, first, cadence, values...)
			}
		}
		s.write(batch)
	}
}

// BenchmarkPrometheusHistory times the command from its start until the recorder has stored every row. The two
// ranges show whether its memory grows.
func BenchmarkPrometheusHistory(b *testing.B) {
	s := startPrometheus(b, "")
	writeWeek(s)

	for _, days := range []int{1, 7} {
		b.Run(fmt.Sprint(days, "d"), func(b *testing.B) {
			span := time.Duration(days) * day
			rows := benchNodes * gpusPerNode * int64(span/cadence)
			var peakBytes uint64
			var cpu time.Duration

			for b.Loop() {
				b.StopTimer()
				nats := testkit.NATS(b)
				url := testkit.Database(b)
				config := recorder.Config{Bus: nats.Bus(), Log: testkit.Log(b), DatabaseURL: url}
				stop := testkit.Go(b, func(ctx context.Context) error { return recorder.Run(ctx, config) })
				testkit.AwaitValue(b, int64(0), url, "SELECT count(*) FROM gpuyard.gpu_samples")
				b.StartTimer()

				importer := testkit.Start(b, s.importArgs("GPUYARD_NATS_URL="+nats.URL,
					"--since", start.Format(time.RFC3339), "--until", start.Add(span).Format(time.RFC3339))...)
				peakBytes = max(peakBytes, peakUntilEnd(importer))
				require.Zero(b, importer.Wait(), importer.Stderr())
				awaitRecorder(b, config.Bus)

				b.StopTimer()
				require.Equal(b, rows, testkit.Value[int64](b, url, "SELECT count(*) FROM gpuyard.gpu_samples"))
				cpu += importer.Cmd.ProcessState.UserTime() + importer.Cmd.ProcessState.SystemTime()
				stop()
				b.StartTimer()
			}

			b.ReportMetric(float64(rows)*float64(b.N)/b.Elapsed().Seconds(), "rows/s")
			b.ReportMetric(cpu.Seconds()/float64(b.N), "CPU-s")
			b.ReportMetric(float64(peakBytes)/(1<<20), "peak-MiB")
		})
	}
}

// peakUntilEnd waits for a process, and returns the most memory that it has had resident. What the kernel tells the
// parent at the end would include the parent's own memory before the exec.
func peakUntilEnd(p *testkit.Process) (bytes uint64) {
	for !p.Ended() {
		if process, err := procfs.NewProc(p.Cmd.Process.Pid); err == nil {
			status, _ := process.NewStatus() // It may just have ended.
			bytes = max(bytes, status.VmHWM)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return bytes
}
