package pages

import (
	"cmp"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	day          = 24 * time.Hour
	defaultRange = "24h"
	minRange     = time.Minute
	maxRange     = 3660 * day
	maxSteps     = 360
	inputLayout  = "2006-01-02T15:04"
)

var (
	presets = []string{"15m", "1h", "6h", "24h", "7d", "30d"}
	steps   = []time.Duration{
		5 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute,
		time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 7 * day, 14 * day,
	}
)

// window is the time that a page covers.
type window struct {
	from, to time.Time
	name     string // as in range=24h, for a window that ends now; empty for a fixed one
}

// step is the finest that keeps a chart of the window within maxSteps.
func (w window) step() time.Duration { return w.stepFor(maxSteps) }

// coarseStep is for percentiles, which need several requests in each step.
func (w window) coarseStep() time.Duration { return w.stepFor(maxSteps / 2) }

func (w window) stepFor(most int) time.Duration {
	for _, step := range steps {
		if w.to.Sub(w.from) <= time.Duration(most)*step {
			return step
		}
	}
	return steps[len(steps)-1]
}

// chart returns an empty chart of the window. It starts on a whole step since 1970, as the steps of SQL do, so that lines hold still between updates.
func (w window) chart(step time.Duration) chart.Chart {
	return chart.Chart{From: w.from.Add(-time.Duration(w.from.UnixNano()) % step), To: w.to, Step: step, GapName: "Not measured"}
}

// refresh is how often a page of the window is worth drawing again: never if the window is fixed.
func (w window) refresh() time.Duration {
	if w.name == "" {
		return 0
	}
	return min(max(w.step()/30, liveInterval), time.Minute)
}

// words describes the window in a sentence.
func (w window) words() string {
	if w.name != "" {
		return "in the last " + w.name
	}
	return "in this range"
}

// useRange reads the page's range from its address, and gives the page its picker.
func (v *visit) useRange() (err error) {
	if v.param("from") == "" && v.param("to") == "" {
		v.span, err = lastWindow(cmp.Or(v.param("range"), defaultRange), v.now)
	} else {
		v.span, err = fixedWindow(v.param("from"), v.param("to"), v.now)
	}
	if length := v.span.to.Sub(v.span.from); err != nil {
		return err
	} else if length < minRange || length > maxRange {
		return badAddress("A range ends after it starts, and runs for %s to %s.", show.Span(minRange), show.Span(maxRange))
	}
	if v.span.name == "" { // links then name the same moments for a reader in another zone
		v.params.Del("range")
		v.params.Set("from", v.span.from.UTC().Format(time.RFC3339))
		v.params.Set("to", v.span.to.UTC().Format(time.RFC3339))
	}
	v.page.Range, v.page.Refresh = v.picker(), int(v.span.refresh().Seconds())
	return nil
}

func lastWindow(name string, now time.Time) (window, error) {
	length, err := units.ParseSpan(name)
	if err != nil {
		return window{}, badAddress("range=%.40q is not a span of time. Write one such as 90m, 24h or 7d.", name)
	}
	return window{from: now.Add(-length), to: now, name: name}, nil
}

func fixedWindow(from, to string, now time.Time) (w window, err error) {
	if w.from, err = parseMoment("from", from, now.Location()); err != nil {
		return w, err
	}
	if w.to = now.Truncate(time.Second); to != "" {
		w.to, err = parseMoment("to", to, now.Location())
	}
	return w, err
}

// parseMoment reads RFC 3339, or a date with an optional time on the reader's clock.
func parseMoment(name, text string, zone *time.Location) (time.Time, error) {
	if len(text) > len(time.DateTime) {
		text = strings.Replace(text, " ", "+", 1) // an offset's plus sign, typed into an address, arrives as a space
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", inputLayout, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil && t.Year() >= 1970 && t.Year() < 2200 {
			return t.In(zone), nil
		}
	}
	return time.Time{}, badAddress("%s=%.40q is not a time. Write one such as 2026-03-01 or 2026-03-01T14:30:00Z.", name, text)
}

func (v *visit) picker() *ui.RangePicker {
	p := &ui.RangePicker{From: v.span.from.Format(inputLayout), To: v.span.to.Format(inputLayout), Keep: v.keep("range", "from", "to")}
	layout := "Jan 2, 15:04"
	if v.span.from.Year() != v.now.Year() {
		layout = "Jan 2 2006, 15:04"
	}
	p.Custom = v.span.from.Format(layout) + " to " + v.span.to.Format(layout)
	for _, name := range presets {
		p.Presets = append(p.Presets, ui.Link{Text: name, URL: v.with("range", name, "from", "", "to", ""), Current: name == v.span.name})
		if name == v.span.name {
			p.Custom = ""
		}
	}
	return p
}
