package pages

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// largeFleet is the number of GPUs above which the raw samples of a part of an hour are too many to sum for a page.
	largeFleet = 1000
	// largeRefresh spaces the reloads of a page that sums such a fleet, which takes seconds.
	largeRefresh = 5 * time.Minute
)

// youngWindow returns the least preset that holds everything since first, and a day if none shorter does.
func youngWindow(first, now time.Time) window {
	for _, name := range []string{"15m", "1h", "6h"} {
		if w, _ := lastWindow(name, now); !first.Before(w.from) { // the names are valid
			return w
		}
	}
	return lastDay(now)
}

func lastDay(now time.Time) window { return window{from: now.Add(-day), to: now, name: defaultRange} }

func (v *visit) choseRange() bool { return v.param("range")+v.param("from")+v.param("to") != "" }

// suggestRange fits the page's range to something's life, unless the reader chose one, so that a short life fills its charts.
func (v *visit) suggestRange(first, last time.Time) {
	switch border := max(last.Sub(first)/20, 30*time.Second); {
	case v.choseRange() || last.IsZero():
	case v.now.Sub(last) > time.Hour:
		v.params.Set("from", first.Add(-border).UTC().Format(time.RFC3339))
		v.params.Set("to", last.Add(border).UTC().Format(time.RFC3339))
	case v.now.Sub(first) <= 6*time.Hour:
		v.params.Set("range", youngWindow(first, v.now).name)
	}
}

// suggestLastDay fits the range to the samples in the last day that a GPU or a node was seen.
func (s *site) suggestLastDay(v *visit, of subject, seen time.Time) {
	if v.choseRange() || seen.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(v.ctx, patience)
	defer cancel()
	sampling, err := s.DB.Sampling(ctx, query.Listing{From: seen.Add(-day), To: seen.Add(time.Second), GPU: of.gpu, Node: of.node})
	if err != nil || sampling.First == nil { // the page's own reads report an outage
		sampling.First = new(seen.Add(-day))
	}
	v.suggestRange(*sampling.First, seen)
}

// wholeHours moves the start of a large fleet's window back to where a rollup starts, and reports whether it did.
func wholeHours(w window, gpus int) (window, bool) {
	if gpus <= largeFleet || w.name == "" || w.to.Sub(w.from) < time.Hour {
		return w, false
	}
	w.from = w.from.Truncate(time.Hour)
	return w, true
}

// useWholeHours is for the pages that sum the samples of the whole fleet. It tells the reader where the range starts.
func (s *site) useWholeHours(v *visit) {
	var moved bool
	if v.span, moved = wholeHours(v.span, s.Tracker.Size()); moved {
		v.page.Refresh = int(largeRefresh.Seconds())
		v.page.Add(ui.Notice{Tone: ui.Quiet, Text: "On a fleet of over " + show.Count(largeFleet, "GPU") +
			", a range starts on a whole hour. This one runs from " + v.clock(v.span.from) + " to now."})
	}
}

// csvLink downloads a report over the very range that the page shows.
func (v *visit) csvLink(report string) ui.Link {
	return ui.Link{Text: "CSV", Icon: "download", URL: v.link("/reports/"+report+".csv", "by", v.param("by"), "q", v.text(), "data", "",
		"range", "", "from", v.span.from.UTC().Format(time.RFC3339), "to", v.span.to.UTC().Format(time.RFC3339))}
}

func (v *visit) allTimeLink() ui.Link {
	return ui.Link{Text: "Look at the last ten years", URL: v.with("range", "3650d", "from", "", "to", "")}
}
