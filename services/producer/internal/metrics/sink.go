package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// sink takes the series of one scrape.
type sink chan<- prometheus.Metric

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, &value, labels)
}

func (s sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.CounterValue, &value, labels)
}

// send leaves out a series whose value is unknown.
func (s sink) send(desc *prometheus.Desc, kind prometheus.ValueType, value *float64, labels []string) {
	if value == nil {
		return
	}
	metric, err := prometheus.NewConstMetric(desc, kind, *value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}

// describe names a series that has some common labels, and more of its own.
func describe(name, help string, labels []string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, slices.Concat(labels, more), nil)
}

// times multiplies a value that may be unknown.
func times[T ~int64 | ~float64](value *T, factor float64) *float64 {
	if value == nil {
		return nil
	}
	return new(float64(*value) * factor)
}

// ratio turns a percentage that may be unknown into a share from 0 to 1.
func ratio[T ~float64](percent *T) *float64 {
	if percent == nil {
		return nil
	}
	return new(float64(*percent) / 100)
}
