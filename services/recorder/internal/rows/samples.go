package rows

import (
	"database/sql"
	"slices"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// sampleList turns the records of events into samples. Its memory is used again after a reset.
type sampleList struct {
	all []blocks.Sample
}

func (l *sampleList) reset() { l.all = l.all[:0] }

// next appends a sample with no values yet.
func (l *sampleList) next(subject blocks.Subject, fields []*blocks.Field) *blocks.Sample {
	l.all = slices.Grow(l.all, 1)[:len(l.all)+1]
	s := &l.all[len(l.all)-1]
	s.Subject = subject
	s.Fields = fields
	s.Values = s.Values[:0]
	return s
}

// The order of the values in these methods is that of their section's fields.

func (l *sampleList) addDevice(node string, key int64, d *events.Device) {
	health, otherHealth := blocks.State((*string)(d.Health))
	s := l.next(blocks.Subject{Key: key, Node: node, OtherHealth: otherHealth}, blocks.GPUs.Fields)

	for i, reading := range blocks.DeviceReadings {
		s.Values = append(s.Values, s.Fields[i].Number(reading.Get(d)))
	}

	var allocated blocks.Value
	if d.Allocations != nil {
		allocated = blocks.Bool(len(d.Allocations) > 0)
	}
	s.Values = append(s.Values, blocks.Int(d.IntervalMS), allocated, health)
}

func (l *sampleList) addProcess(node string, holding int64, p *events.Process, intervalMS *int64) {
	subject := blocks.Subject{Key: holding, Node: node, ProcessID: sql.NullInt64{Int64: p.ProcessID, Valid: true}}
	s := l.next(subject, blocks.Owners.Fields)
	s.Values = append(s.Values, blocks.Int(intervalMS), blocks.Int((*int64)(p.MemoryUsed)))
	addNumbers(s, (*float64)(p.ComputeUtilization))
}

func (l *sampleList) addAllocation(node string, holding int64, intervalMS *int64) {
	s := l.next(blocks.Subject{Key: holding, Node: node}, blocks.AllocationFields)
	s.Values = append(s.Values, blocks.Int(intervalMS), blocks.Value{}, blocks.Value{})
}

func (l *sampleList) addSeries(t *events.Trend, series *events.TrendSeries) {
	health, otherHealth := blocks.State((*string)(series.Health))
	s := l.next(blocks.Subject{
		Node:        t.Node,
		GPUID:       nullable(&series.GPUID),
		ParentGPUID: nullable(series.ParentGPUID),
		Workload:    nullable(series.Workload),
		OtherHealth: otherHealth,
		Simulated:   t.Simulated,
	}, blocks.Series.Fields)

	s.Values = append(s.Values, blocks.Int(&t.WindowMS))
	addNumbers(s, &series.Coverage, series.MeanPercent, series.PeakPercent, series.LevelPercent, series.SlopePercentPerHour,
		series.ForecastPercent, series.ForecastErrorPercent)
	s.Values = append(s.Values, blocks.Int(series.MemoryUsedBytes), blocks.Int(series.MemoryPeakBytes), blocks.Int(series.MemoryTotalBytes))
	addNumbers(s, series.MemoryGrowthBytesPerSecond, series.SecondsUntilFull)
	s.Values = append(s.Values, blocks.Bool(series.Ended), health)
}

// addNumbers appends the values of the sample's next fields.
func addNumbers(s *blocks.Sample, numbers ...*float64) {
	for _, number := range numbers {
		s.Values = append(s.Values, s.Fields[len(s.Values)].Number(number))
	}
}

func nullable(text *string) sql.NullString {
	return sql.NullString{String: optional.OrZero(text), Valid: text != nil}
}
