package storage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// shapes are the fleets whose bytes are counted.
func shapes(r recording) []shape {
	return []shape{
		{name: "eight-GPUs", all: reshaped(r.whole(), asRecorded)},
		{name: "one-GPU", all: reshaped(r.whole(), oneGPUEach)},
		{name: "200-processes", all: reshaped(r.fleet(2, r.ticks), with200Processes)},
		{name: "further-readings", all: reshaped(r.whole(), withFurtherReadings)},
	}
}

type shape struct {
	name string
	all  measurements
}

// BenchmarkBytes counts the whole schema for each tick of a GPU, with its owners, trends and rollups: as written, and
// once packed.
func BenchmarkBytes(b *testing.B) {
	for _, shape := range shapes(newRecording(b)) {
		b.Run(shape.name, func(b *testing.B) {
			s := newSite(b, testkit.Binary(b))
			ticks := s.publish(shape.all)
			s.makeTrends()
			s.record()
			b.ReportMetric(s.bytes()/float64(ticks), "written-B/tick")

			before := s.fingerprint()
			s.run("db", "pack")
			b.ReportMetric(s.bytes()/float64(ticks), "packed-B/tick")
			b.ReportMetric(0, "ns/op")

			require.Equal(b, ticks, testkit.Value[int](b, s.url, `SELECT count(*) FROM gpuyard.gpu_samples`))
			require.Equal(b, before, s.fingerprint())
		})
	}
}

// fingerprint sums a hash of every row of the views of samples.
func (s *site) fingerprint() (sums []string) {
	for _, view := range []string{"gpu_samples", "process_samples", "allocation_samples", "trends", "workloads"} {
		sums = append(sums, testkit.Value[string](s.b, s.url, `SELECT sum(hashtext(v::text))::text FROM gpuyard.`+view+` v`))
	}
	return sums
}
