// Package show words numbers and times for people. The console's pages and the terminal view share it.
// A reading that is unknown shows as a dash.
package show

import (
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
)

// Dash stands for what is unknown.
const Dash = "–"

// Numeric is any reading.
type Numeric interface{ ~int | ~int64 | ~float64 }

// Or formats a reading, or returns a dash if there is none.
func Or[T Numeric](v *T, format func(float64) string) string {
	if v == nil || math.IsNaN(float64(*v)) || math.IsInf(float64(*v), 0) {
		return Dash
	}
	return format(float64(*v))
}

// Text returns s, or a dash if it is unknown or empty.
func Text[T ~string](s *T) string {
	if s == nil || *s == "" {
		return Dash
	}
	return string(*s)
}

// Float converts a reading that may be unknown.
func Float[T Numeric](v *T) *float64 {
	if v == nil {
		return nil
	}
	return new(float64(*v))
}

// Number keeps about three digits, and all of a whole part: 0.25, 12.5, 1,204. It never rounds something to nothing.
func Number(v float64) string {
	scale := 100.0
	if size := math.Abs(v); size >= 100 {
		scale = 1
	} else if size >= 10 {
		scale = 10
	}
	if v > 0 && v < 0.005 {
		return "<0.01"
	}
	return humanize.Commaf(math.Round(v*scale)/scale + 0) // adding zero drops the sign of -0
}

// Count writes a number with its noun: 1 GPU, 1,024 GPUs.
func Count[T ~int | ~int64](n T, noun string) string { return render.CountOf(int64(n), noun) }

// Percent writes a value from 0 to 100.
func Percent(v float64) string { return Number(math.Round(v)) + "%" }

// FinePercent keeps a decimal, where 99.7 and 100 mean different things.
func FinePercent(v float64) string { return humanize.Commaf(math.Round(v*10)/10+0) + "%" }

// Money writes an amount in the operator's own currency, which has no sign here.
func Money(v float64) string { return humanize.FormatFloat("#,###.##", v) }

// Celsius writes a temperature.
func Celsius(v float64) string { return Number(math.Round(v)) + "°C" }

// Watts writes a power.
func Watts(v float64) string {
	switch {
	case v >= 1e6:
		return Number(v/1e6) + " MW"
	case v >= 1e3:
		return Number(v/1e3) + " kW"
	}
	return Number(math.Round(v)) + " W"
}

// Bytes writes a size in binary units: 512 MiB, 79.6 GiB.
func Bytes(v float64) string { return units.FormatShortSize(v) }

// Millis writes a time in milliseconds: 85 ms, 1.25 s, 3m 20s.
func Millis(ms float64) string {
	switch {
	case ms >= 60e3:
		return Seconds(ms / 1e3)
	case ms >= 1e3:
		return Number(ms/1e3) + " s"
	case ms >= 10:
		ms = math.Round(ms)
	}
	return Number(ms) + " ms"
}

// Seconds writes a time in its two largest units: 45s, 3m 20s, 2d 4h.
func Seconds(seconds float64) string { return units.FormatSeconds(seconds) }

// Span writes a duration as Seconds does.
func Span(d time.Duration) string { return Seconds(d.Seconds()) }

// Ago writes how long before now t was.
func Ago(t, now time.Time) string {
	if t.After(now.Add(time.Minute)) {
		return Span(t.Sub(now)) + " ahead"
	}
	return Span(now.Sub(t)) + " ago"
}

// ShortWorkload cuts <kind>:<scope>/<name>@<mark> down to the name, for places with little room.
// A name that is only a number or an id keeps its scope.
func ShortWorkload(workload string) string {
	_, scoped, _ := strings.Cut(workload, ":")
	scoped, _, _ = strings.Cut(scoped, "@")
	switch _, name, _ := strings.Cut(scoped, "/"); {
	case name == "":
		return workload
	case strings.Trim(name, "0123456789abcdef_") == "":
		return scoped
	default:
		return name
	}
}
