package recorder_test

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

func TestFurtherReadingsOfGPUsHostsAndWorkloadsHaveARowEach(t *testing.T) {
	t.Parallel()
	m := tick("a", noon, 50)
	m.Devices[0].Readings = events.Readings{
		"memory_temperature_celsius":  new(61.5),
		"pcie_replays_total":          new(0.0),
		"fan_speed_percent":           nil,
		"encoder_utilization_percent": new(101.0),
		"from_a_later_producer":       new(-2.5),
	}
	m.Devices = append(m.Devices,
		events.Device{GPUID: "a/GPU-silent"},
		events.Device{GPUID: "a/MIG-0", ParentGPUID: new("a/GPU-0"), Readings: events.Readings{"dram_active_percent": new(7.0)}})
	m.Readings = events.Readings{"host_cpu_percent": new(12.0)}
	m.Workloads = []events.Workload{
		{Workload: "user:ada/idle"},
		{Workload: "user:ada/train", Readings: events.Readings{"workload_cpu_cores": new(3.25)}},
	}

	noGPUs := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, noon), Node: "b", Readings: m.Readings}
	noGPUs.Simulated = true
	noGPUs.Imported = true
	url := recordertest.Database(t, m, noGPUs, m)
	recordertest.Store(t, url, noGPUs, m)

	requireRows(t, url, `SELECT node, gpu_id, workload, reading, value, parent_gpu_id, simulated, imported
		FROM gpuyard.gpu_readings WHERE time = '2024-03-10 12:00Z' ORDER BY node, reading`,
		`["a", "a/MIG-0", null, "dram_active_percent", 7, "a/GPU-0", false, false]`,
		`["a", "a/GPU-0", null, "from_a_later_producer", -2.5, null, false, false]`,
		`["a", null, null, "host_cpu_percent", 12, null, false, false]`,
		`["a", "a/GPU-0", null, "memory_temperature_celsius", 61.5, null, false, false]`,
		`["a", "a/GPU-0", null, "pcie_replays_total", 0, null, false, false]`,
		`["a", null, "user:ada/train", "workload_cpu_cores", 3.25, null, false, false]`,
		`["b", null, null, "host_cpu_percent", 12, null, true, true]`)

	recordertest.Expire(t, url, noon.AddDate(0, 2, 0))
	requireRows(t, url, `SELECT * FROM gpuyard.gpu_readings`)
}

func TestEveryReadingComesBackExactlyUnderItsOwnSubject(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t)

	key := rapid.SampledFrom([]string{"a", "b", "NULL", "with,comma", `quo"te\`, "{é}", " "})
	number := rapid.OneOf(rapid.Float64Range(-1e18, 1e18), rapid.Just(0.0), rapid.Just(float64(1<<53)))
	given := rapid.MapOf(key, number.Filter(func(v float64) bool { return v == 0 || math.Abs(v) > 1e-100 }))

	var batch []events.Event
	want := map[string]float64{}
	for seed := range 60 {
		m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, noon.Add(time.Duration(seed)*time.Second)), Node: "a"}
		draw := func(subject string, place int) events.Readings {
			drawn := events.Readings{}
			for key, value := range given.Example(100*seed + place) {
				drawn[key] = &value
				want[fmt.Sprintf("%d/%s/%s", seed, subject, key)] = value
			}
			return drawn
		}

		m.Readings = draw("", 99)
		for i := range seed % 20 {
			gpuID := fmt.Sprint("gpu", i)
			workload := fmt.Sprint("job", i)
			m.Devices = append(m.Devices, events.Device{GPUID: gpuID, Readings: draw(gpuID, i)})
			m.Workloads = append(m.Workloads, events.Workload{Workload: workload, Readings: draw(workload, 50+i)})
		}
		batch = append(batch, m)
	}
	recordertest.Store(t, url, batch...)

	require.Equal(t, len(want), testkit.Value[int](t, url, `SELECT count(*) FROM gpuyard.gpu_readings`))
	require.Equal(t, want, testkit.Value[map[string]float64](t, url, `SELECT json_object_agg(
		format('%s/%s%s/%s', date_part('second', time), gpu_id, workload, reading), value) FROM gpuyard.gpu_readings`))
}

func TestReadingsPastTheLimitsAreLeftOutAndKnownOnesComeFirst(t *testing.T) {
	t.Parallel()
	longest := strings.Repeat("a", 128)
	m := tick("a", noon, 50)
	m.Readings = events.Readings{longest: new(1.0), longest + "a": new(1.0), "": new(1.0), "nul\x00": new(1.0)}
	m.Devices[0].Readings = events.Readings{"recovery_action": new(1.0)}
	for i := range 300 {
		m.Devices[0].Readings[fmt.Sprintf("later_%03d", i)] = new(1.0)
	}
	url := recordertest.Database(t, m)

	requireRows(t, url, `SELECT count(*), min(reading), max(reading) FROM gpuyard.gpu_readings GROUP BY gpu_id ORDER BY gpu_id`,
		`[256, "later_000", "recovery_action"]`,
		`[2, "`+longest+`", "nul\uFFFD"]`)
}

func TestFiltersOnReadingsSkipOtherDaysAndNodes(t *testing.T) {
	t.Parallel()
	const ticks = 10
	given := events.Readings{"fan_speed_percent": new(30.0)}

	var batch []events.Event
	for node := range 400 {
		for i := range 2 * ticks {
			m := tick(fmt.Sprint("n", node), noon.AddDate(0, 0, i%2).Add(time.Duration(i)*time.Second), 50)
			m.Devices[0].Readings = maps.Clone(given)
			batch = append(batch, m)
		}
	}
	url := recordertest.Database(t, batch...)
	testkit.Exec(t, url, `ANALYZE gpuyard_store.sample_blocks, gpuyard_store.further_layouts`)

	for _, filter := range []string{"node = 'n7'", "gpu_id = 'n7/GPU-0'"} {
		plan := testkit.Value[string](t, url, `EXPLAIN (ANALYZE, FORMAT YAML) SELECT * FROM gpuyard.gpu_readings
			WHERE time >= '2024-03-11 00:00Z' AND `+filter)
		require.NotContains(t, plan, "20240310")
		require.NotContains(t, plan, "Seq Scan")
		require.Contains(t, plan, fmt.Sprintf("Actual Rows: %d", ticks))
	}
}

func TestGPUsShowTheLatestDriverAndTheKindOfMemory(t *testing.T) {
	t.Parallel()
	var batch []events.Event
	for i, driver := range []*string{nil, new("580.65"), new("575.57")} {
		m := tick("a", noon.Add(time.Duration(i)*time.Minute), 0)
		m.Devices[0].DriverVersion = driver
		batch = append(batch, m)
	}

	laptop := tick("b", noon, 0)
	laptop.Devices[0].Integrated = true
	spark := tick("c", noon, 0)
	spark.Devices[0].SharedMemory = true
	url := recordertest.Database(t, append(batch, laptop, spark)...)

	requireRows(t, url, `SELECT node, driver_version, integrated, shared_memory FROM gpuyard.gpus ORDER BY node`,
		`["a", "575.57", false, false]`,
		`["b", null, true, false]`,
		`["c", null, false, true]`)
}
