package inspect

import (
	"math"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Within this package an unknown number is NaN, so that every comparison with it is false, and no rule fires on it.

// signal is a reading by which the GPUs of a job are judged.
type signal int

const (
	utilization signal = iota
	smActive
	tensorActive
	memoryCopy
	watts
	clockMHz
	celsius
	throttled // the share of samples, from 0 to 1
	pcieLanes
	nvlinks
	signalCount
)

// signalKeys name the signals in a finding's evidence.
var signalKeys = [signalCount]string{
	utilization:  "utilization_percent",
	smActive:     readings.SMActive.Key,
	tensorActive: readings.TensorActive.Key,
	memoryCopy:   readings.MemoryCopy.Key,
	watts:        readings.Power.Key,
	clockMHz:     readings.SMClock.Key,
	celsius:      readings.Temperature.Key,
	throttled:    "throttled_ratio",
	pcieLanes:    readings.PCIeWidth.Key,
	nvlinks:      readings.NVLinksUp.Key,
}

// figures has a value for each signal.
type figures [signalCount]float64

var unknownFigures = new(sums).means()

func figuresOf(d *events.Device) figures {
	f := figures{
		utilization:  number(d.ComputeUtilization),
		smActive:     number(d.SMActivePercent),
		tensorActive: number(d.TensorActivePercent),
		memoryCopy:   number(d.MemoryCopyPercent),
		watts:        number(d.PowerWatts),
		clockMHz:     number(d.SMClockMHz),
		celsius:      number(d.TemperatureCelsius),
		pcieLanes:    number(d.Readings[readings.PCIeWidth.Key]),
		nvlinks:      number(d.Readings[readings.NVLinksUp.Key]),
	}

	if d.MemoryCopyPercent == nil {
		f[memoryCopy] = number(d.Readings[readings.DRAMActive.Key])
	}
	if optional.OrZero(d.Health) == events.HealthThrottled {
		f[throttled] = 1
	}

	// A card that works has a clock and draws power, so a zero is a sensor's failure.
	for _, s := range []signal{watts, clockMHz} {
		if f[s] == 0 {
			f[s] = math.NaN()
		}
	}
	return f
}

// number converts a reading.
func number[T ~int64 | ~float64](reading *T) float64 {
	if reading == nil {
		return math.NaN()
	}
	return float64(*reading)
}

func isKnown(value float64) bool { return !math.IsNaN(value) }

// mean averages the values that are known.
type mean struct {
	sum   float64
	count float64
}

func (m *mean) add(value float64) {
	if isKnown(value) {
		m.sum += value
		m.count++
	}
}

func (m mean) value() float64 { return m.total() / m.count }

func (m mean) total() float64 {
	if m.count == 0 {
		return math.NaN()
	}
	return m.sum
}

// sums has a mean for each signal.
type sums [signalCount]mean

func (s *sums) add(f figures) {
	for i, value := range f {
		s[i].add(value)
	}
}

func (s *sums) means() (f figures) {
	for i := range s {
		f[i] = s[i].value()
	}
	return f
}

// ranking holds the known values of one signal over a job's GPUs, in rising order.
type ranking []float64

func rank(holdings []*holding, s signal) (r ranking) {
	for _, h := range holdings {
		if isKnown(h.last[s]) {
			r = append(r, h.last[s])
		}
	}
	slices.Sort(r)
	return r
}

// quantileWithout is a quantile of the values, less one that equals own. Give NaN to leave out none.
func (r ranking) quantileWithout(q, own float64) float64 {
	skipped, found := slices.BinarySearch(r, own)
	count := len(r)
	if found {
		count--
	}
	if count == 0 {
		return math.NaN()
	}

	i := int(math.Round(q * float64(count-1)))
	if found && i >= skipped {
		i++
	}
	return r[i]
}

// minSamples keeps a finding from resting on one or two samples, however long each stands for.
const minSamples = 3

// spell is an unbroken run of samples or rounds in which something held. Its zero value is none.
type spell struct {
	sinceUS  int64
	measured time.Duration
	samples  int
}

func (s *spell) extend(fromUS int64, length time.Duration) {
	if s.samples == 0 {
		s.sinceUS = fromUS
	}
	s.measured += length
	s.samples++
}

func (s *spell) lasted(span time.Duration) bool { return s.measured >= span && s.samples >= minSamples }
