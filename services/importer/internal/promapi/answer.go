package promapi

import (
	"math"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// Series is the samples of one series within a window, in the order of their times.
type Series struct {
	// Labels shares its text with the whole answer, so clone what is to be kept.
	Labels  map[string]string
	Samples []Sample
}

// Sample is one stored value.
type Sample struct {
	UnixMS int64
	Value  float64
}

// answer is a query's result. It stays text until its series are visited, since that is smaller than their labels' maps.
type answer struct {
	series   gjson.Result
	warnings []gjson.Result
	fromMS   int64
	toMS     int64
}

func parseAnswer(body string, from, to time.Time) (answer, error) {
	// VictoriaMetrics sends its status first, so a limit that it meets later only cuts the text short.
	if !gjson.Valid(body) {
		return answer{}, failure{kind: refused, reason: "the answer is not whole JSON"}
	}
	if gjson.Get(body, "data.resultType").String() != "matrix" {
		return answer{}, failure{reason: "the answer holds no stored samples; " + pathAdvice}
	}

	return answer{
		series:   gjson.Get(body, "data.result"),
		warnings: gjson.Get(body, "warnings").Array(),
		fromMS:   from.UnixMilli(),
		toMS:     to.UnixMilli(),
	}, nil
}

// each calls visit for each series that has a sample, and returns the number of samples. It reuses what it passes.
func (a answer) each(visit func(Series) error) (samples int, err error) {
	series := Series{Labels: map[string]string{}}

	a.series.ForEach(func(_, item gjson.Result) bool {
		series.Samples = a.appendSamples(series.Samples[:0], item.Get("values"))
		if len(series.Samples) == 0 {
			return true
		}

		clear(series.Labels)
		for name, value := range item.Get("metric").ForEach {
			series.Labels[name.Str] = value.Str
		}

		samples += len(series.Samples)
		err = visit(series)
		return err == nil
	})
	return samples, err
}

// appendSamples leaves out NaN. That is how VictoriaMetrics shows the mark of a series that has ended, which must not
// count as one more scrape with its labels.
func (a answer) appendSamples(samples []Sample, pairs gjson.Result) []Sample {
	for _, pair := range pairs.ForEach {
		unixMS := int64(math.Round(pair.Get("0").Num * 1000))
		value, err := strconv.ParseFloat(pair.Get("1").Str, 64)

		if err == nil && !math.IsNaN(value) && unixMS >= a.fromMS && unixMS < a.toMS {
			samples = append(samples, Sample{UnixMS: unixMS, Value: value})
		}
	}
	return samples
}
