package prometheus

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// The range of writeFleet, with time to spare at both ends.
var fleetRange = []string{"--since", "2025-03-02T08:00:00Z", "--until", "2025-03-02T13:00:00Z"}

// The server refuses more than a few minutes of the fleet.
func TestRealPrometheus(t *testing.T) {
	t.Parallel()
	checkImport(t, startPrometheus(t, "", "--query.max-samples=200"))
}

// The server counts the samples of whole blocks, so it refuses all the metrics together, however short the time.
func TestRealVictoriaMetrics(t *testing.T) {
	t.Parallel()
	checkImport(t, startVictoriaMetrics(t, "-search.maxSamplesPerQuery=2000"))
}

func checkImport(t *testing.T, s server) {
	writeFleet(s)
	site := testkit.Up(t, t.TempDir())
	importFleet := func(flags ...string) string {
		return testkit.Output(t, s.importArgs(site.Env, slices.Concat(fleetRange, flags)...)...)
	}

	assert.JSONEq(t, `{"nodes": 3, "gpus": 4, "rows": 1441, "rows_with_owner": 1141,
		"first": "2025-03-02T10:00:07.123Z", "last": "2025-03-02T11:59:37.123Z"}`, importFleet("--json"))
	checkSamples(t, site.DatabaseURL)
	checkReports(t, site)
	assert.Contains(t, testkit.Output(t, site.Env, "explain", "notebook"), "for 2 GPU-hours")
	assert.Contains(t, testkit.Output(t, site.Env, "explain", "4711"), "slurm:unknown/4711")
	checkStories(t, site)

	// A new stream has forgotten the ids, so only the database can refuse a duplicate.
	b := testkit.Connect(t, site.NATSURL)
	require.NoError(t, b.JetStream().DeleteStream(t.Context(), string(bus.Measurements)))
	importFleet("--since", "2025-03-02T10:53:10Z", "--selector", `{instance=~"hpc:.*|kube:.*"}`)
	awaitRecorder(t, b)
	checkSamples(t, site.DatabaseURL)

	checkRefusals(t, s, site)
}

func awaitRecorder(t testing.TB, b *bus.Bus) {
	testkit.Await(t, func() error {
		state, err := b.State(t.Context(), bus.Measurements)
		if err == nil && state.Unrecorded > 0 {
			err = fmt.Errorf("%d events are not stored", state.Unrecorded)
		}
		return err
	})
}

// lines returns a query's rows, each as its columns with a space between.
func lines(t testing.TB, url, sql string) []string {
	t.Helper()
	return testkit.Value[[]string](t, url, `
		SELECT array_agg(line ORDER BY line COLLATE "C")
		FROM (`+sql+`) q,
		LATERAL (SELECT string_agg(coalesce(value, '-'), ' ') AS line FROM json_each_text(row_to_json(q))) l`)
}

func checkSamples(t *testing.T, url string) {
	testkit.AwaitValue(t, int64(1441), url, "SELECT count(*) FROM gpuyard.gpu_samples WHERE imported")

	// Every sample of the notebook's GPU, with its own time.
	var want, wantReadings []string
	for i := range scrapes {
		at := scrapeTime(i).UnixMilli()
		want = append(want, fmt.Sprint(at, " 30000 ", i%3, " ", (1000+i)<<20, " ", 81559<<20, " ", 70+float64(i)/8, " ", 9000000+2*i, " -"))
		wantReadings = append(wantReadings,
			fmt.Sprint(at, " memory_reserved_bytes ", 559<<20), fmt.Sprint(at, " memory_temperature_celsius ", 30+i%7))
	}
	assert.Equal(t, want, lines(t, url, `
		SELECT (extract(epoch FROM time) * 1000)::bigint, interval_ms, utilization_percent, memory_used_bytes,
		       memory_total_bytes, power_watts, energy_joules, temperature_celsius
		FROM gpuyard.gpu_samples WHERE gpu_id = 'kube/GPU-kube-0'`))
	assert.Equal(t, wantReadings, lines(t, url, `
		SELECT (extract(epoch FROM time) * 1000)::bigint, reading, value
		FROM gpuyard.gpu_readings WHERE gpu_id = 'kube/GPU-kube-0'`))

	// Each moment counts once, and what slices share is their card's.
	assert.Equal(t, []string{
		"hpc/GPU-hpc-0 - NVIDIA L40S 7200 57 3072 49152 -",
		"mig/GPU-mig-0 - NVIDIA A100-SXM4-40GB 7200 18 960 - 100",
		"mig/GPU-mig-0-mig-1 mig/GPU-mig-0 NVIDIA A100-SXM4-40GB MIG 3g.20gb 7200 2 480 20480 -",
		"mig/GPU-mig-0-mig-2 mig/GPU-mig-0 NVIDIA A100-SXM4-40GB MIG 4g.20gb 7200 30 480 20480 -",
	}, lines(t, url, `
		SELECT gpu_id, parent_gpu_id, gpu_name, sum(interval_ms)::float8 / 1000 AS seconds, utilization_percent,
		       memory_used_bytes >> 20 AS used, memory_total_bytes >> 20 AS total, power_watts
		FROM gpuyard.gpu_samples WHERE node IN ('hpc', 'mig') GROUP BY 1, 2, 3, 5, 6, 7, 8`))

	assert.Equal(t, []string{
		"k8s:research/notebook/main kubernetes 240",
		"k8s:research/train-1/main kubernetes 120",
		"k8s:research/train-2/main kubernetes 60",
		"k8s:serving/model-1/server kubernetes 240",
		"k8s:serving/model-2/server kubernetes 240",
		"slurm:unknown/4711 slurm 241",
		"slurm:unknown/4712 slurm 241",
	}, lines(t, url, "SELECT workload, source, count(*) FROM gpuyard.allocation_samples WHERE imported GROUP BY 1, 2"))
}

func checkReports(t *testing.T, site testkit.Deployment) {
	report := func(args ...string) []string {
		output := testkit.Output(t, slices.Concat([]string{site.Env, "report"}, args, fleetRange, []string{"--json"})...)
		return strings.Split(strings.TrimSpace(output), "\n")
	}

	idle := report("idle")
	require.Len(t, idle, 2)
	assert.Regexp(t, `"workload":"k8s:research/notebook/main",.*"idle_gpu_hours":2,`, idle[0])
	assert.Regexp(t, `"workload":"k8s:serving/model-1/server",.*"idle_gpu_hours":1,`, idle[1])

	usage := strings.Join(report("usage", "--by", "workload"), "\n")
	assert.Regexp(t, `"k8s:research/train-1/main",.*"allocated_gpu_hours":1,"used_gpu_hours":0.9,`, usage)
	assert.Regexp(t, `"k8s:serving/model-2/server",.*"allocated_gpu_hours":1,"used_gpu_hours":0.3,`, usage)
	assert.Regexp(t, `"slurm:unknown/4711",.*"allocated_gpu_hours":1,`, usage)
}

func checkStories(t *testing.T, site testkit.Deployment) {
	notebook := testkit.Output(t, site.Env, "explain", "notebook")
	assert.Contains(t, notebook, "Workload k8s:research/notebook/main has no known user. "+
		"Imported history shows it from 2025-03-02 10:00:07 UTC to 11:59:37")
	assert.Contains(t, notebook, "It held 1 GPU idle (under 5% of a GPU for 30 minutes or more) for 2 GPU-hours.")
	assert.Contains(t, notebook, "(NVIDIA H100 80GB HBM3): held 2 GPU-hours, used 1% of that, memory up to 1.2 GiB")
	assert.Contains(t, notebook, "Its GPUs' faults are unknown")

	assert.Contains(t, testkit.Output(t, site.Env, "explain", "4711"), "It was given 1 GPU by slurm. It held 1 GPU-hour,")
	assert.Contains(t, testkit.Output(t, site.Env, "explain", "model-1"), "Slice mig/GPU-mig-0-mig-1 (")
}

// checkRefusals has the server itself refuse, since the advice depends on how it does that.
func checkRefusals(t *testing.T, s server, site testkit.Deployment) {
	refusal := func(s server, flags ...string) string {
		_, stderr, code := testkit.Run(t, s.importArgs(site.Env, slices.Concat(fleetRange, flags)...)...)
		assert.Equal(t, 1, code)
		return stderr
	}

	assert.Contains(t, refusal(s, "--selector", `job=="a"`), "correct --selector")
	assert.Contains(t, refusal(s, "--selector", `job="none"`), "has no samples of dcgm-exporter")
	assert.Contains(t, refusal(s, "--node-label", "none"), "give --node-label")
	assert.Contains(t, refusal(s, "--prometheus", s.url+"/graphs"), "the address that comes before /api/v1")

	if s.password != "" {
		s.password = "wrong-password"
		stderr := refusal(s)
		assert.Contains(t, stderr, "status 401")
		assert.NotContains(t, stderr, s.password)
	}
}

// The producer serves dcgm-exporter's names, so here a real scrape covers time that live samples cover too.
func TestRealImportOverLiveSamples(t *testing.T) {
	t.Parallel()
	site := testkit.Up(t, t.TempDir())

	address := testkit.FreeAddress(t)
	testkit.Start(t, site.Env, "producer", "--source", "sim", "--node", "n", "--interval", "1s",
		"--dcgm-names", "--metrics-listen", address)
	testkit.AwaitValue(t, true, site.DatabaseURL, "SELECT count(*) > 0 FROM gpuyard.gpu_samples WHERE node = 'n'")

	s := startPrometheus(t, fmt.Sprintf(
		"scrape_configs: [{job_name: gpus, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", address))
	testkit.Await(t, func() error {
		answer, err := s.call("GET", "/api/v1/query?query=count_over_time(DCGM_FI_DEV_GPU_UTIL[1h])>2", nil)
		if err == nil && !strings.Contains(answer, "UUID") {
			err = fmt.Errorf("too few scrapes: %s", answer)
		}
		return err
	})

	testkit.Output(t, s.importArgs(site.Env, "--since", "1h")...)
	imported := time.Now()
	testkit.AwaitValue(t, true, site.DatabaseURL, "SELECT max(time) > $1 FROM gpuyard.gpu_samples WHERE node = 'n'", imported)

	const gpus = "SELECT DISTINCT gpu_id, gpu_name, simulated FROM gpuyard.gpu_samples WHERE node = 'n' AND "
	assert.Equal(t, lines(t, site.DatabaseURL, gpus+"NOT imported"), lines(t, site.DatabaseURL, gpus+"imported"))
}
