package storage

import (
	"testing"
	"time"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// BenchmarkLookups gives the CPU time to plan and run a query for one GPU among 30 days, of which all but today are
// packed. The day that is asked for has every tick, and the others one in ten minutes.
func BenchmarkLookups(b *testing.B) {
	r := newRecording(b)
	s := newSite(b, testkit.Binary(b))
	asked := closedDay.Add(-10 * day)

	s.publish(reshaped(r.month(asked), asRecorded))
	s.record()
	s.run("db", "pack")
	testkit.Exec(b, s.url, `ANALYZE`)

	ofGPU := ` WHERE gpu_id = '` + r.decode(0).Devices[3].GPUID + `'`
	inHour := ` AND time >= ` + timestamp(asked.Add(7*time.Hour)) + ` AND time < ` + timestamp(asked.Add(8*time.Hour))
	const usual = `SELECT time, utilization_percent, memory_used_bytes, power_watts FROM gpuyard.gpu_samples`

	for name, query := range map[string]string{
		"hour-ms":             usual + ofGPU + inHour,
		"hour-all-columns-ms": `SELECT * FROM gpuyard.gpu_samples` + ofGPU + inHour,
		"latest-ms":           `SELECT * FROM gpuyard.gpu_samples` + ofGPU + ` ORDER BY time DESC LIMIT 1`,
		"latest-in-gpus-ms":   `SELECT * FROM gpuyard.gpus` + ofGPU,
	} {
		b.ReportMetric(s.cost(query, 20), name)
	}
	b.ReportMetric(0, "ns/op")
}
