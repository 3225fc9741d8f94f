package pages

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/chart"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// growthHorizon is how soon a GPU must fill for its growth to be a concern.
	growthHorizon = 12 * time.Hour
	maxFleetMarks = 20 // of faults, and of moves
)

// history is what the database adds to the present, from the last day.
type history struct {
	faults []query.FaultEntry
	moves  []query.MoveEntry
	growth []query.GrowthEntry
	idle   []query.IdleRow
	drains []query.DrainEntry
	losses []query.LossEntry
}

func readHistory(ctx context.Context, db *query.DB, now time.Time, gpus int) (h history, err error) {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(2)
	since := now.Add(-day)
	hardware := query.Listing{From: since, To: now.Add(time.Minute), State: string(events.ClassHardware), Limit: maxConcerns}
	idle, _ := wholeHours(lastDay(now), gpus)
	reads.Go(func() (err error) {
		h.idle, err = db.Idle(ctx, query.ReportOptions{Since: idle.from, Until: idle.to})
		return
	})
	reads.Go(func() (err error) { h.faults, err = db.ListFaults(ctx, hardware); return })
	done := query.Listing{From: since, To: hardware.To, State: "done", Limit: maxFleetMarks}
	reads.Go(func() (err error) { h.moves, err = db.ListMoves(ctx, done); return })
	reads.Go(func() (err error) { h.growth, err = db.ListGrowth(ctx, growthHorizon, maxConcerns); return })
	reads.Go(func() (err error) { h.drains, err = db.ListDrains(ctx, maxConcerns); return })
	reads.Go(func() (err error) { h.losses, err = db.ListLosses(ctx, since); return })
	err = reads.Wait()
	return h, err
}

func (h history) drained() map[string]bool {
	drained := map[string]bool{}
	for _, d := range h.drains {
		drained[d.GPUID] = true
	}
	return drained
}

// marks are the latest hardware faults and moves, for the fleet's chart.
func (h history) marks(v *visit, simulated bool) (marks []chart.Mark) {
	for _, f := range h.faults {
		if f.Simulated == simulated && len(marks) < maxFleetMarks {
			mark := faultHappening(v, f).Mark
			mark.Label, mark.Link = cmp.Or(v.gpuName(f.GPUID), f.Node)+": "+mark.Label, v.link("/node", "name", f.Node)
			marks = append(marks, mark)
		}
	}
	for _, m := range h.moves {
		if m.Simulated == simulated {
			marks = append(marks, moveHappening(v, m).Mark)
		}
	}
	return marks
}

// concerns lists what needs a person, the worst first.
func concerns(v *visit, inv inventory, h history) []ui.Finding {
	v.names = byID(inv.gpus)
	faults := faultsByGPU(h.faults)
	var broken, silent, throttled, recovered []ui.Finding
	for i, g := range inv.gpus {
		switch {
		case g.Parent != "":
		case g.State.Broken():
			broken = append(broken, brokenConcern(v, g, faults[g.ID]))
		case g.State == live.Stale:
			if inv.deaf == "" && (i == 0 || inv.gpus[i-1].Node != g.Node || inv.gpus[i-1].State != live.Stale) {
				silent = append(silent, silentConcern(v, g))
			}
		case g.State == live.Throttled:
			throttled = append(throttled, v.gpuConcern(g.ID, ui.Warn, "pulse", "is throttled",
				"Heat or a power brake slows it. It is at "+show.Or(g.Temperature, show.Celsius)+".", "now"))
		case faults[g.ID] != nil && g.State.Reporting():
			f := faults[g.ID]
			recovered = append(recovered, v.gpuConcern(g.ID, ui.Warn, "alert", "had a hardware fault", faultWords(f.Kind, f.Code, f.Detail)+". It answers again.", show.Ago(f.Time, v.now)))
		}
	}
	return slices.Concat(broken, silent, lossConcerns(v, h.losses), growthConcerns(v, h.growth), throttled, recovered, idleConcerns(v, h.idle), drainConcerns(v, h.drains))
}

func byID(gpus []*live.GPU) map[string]*live.GPU {
	index := make(map[string]*live.GPU, len(gpus))
	for _, g := range gpus {
		index[g.ID] = g
	}
	return index
}

// faultsByGPU picks each GPU's latest fault, or the XID just before it, which says more.
func faultsByGPU(latestFirst []query.FaultEntry) map[string]*query.FaultEntry {
	picked := map[string]*query.FaultEntry{}
	for i, f := range latestFirst {
		later := picked[f.GPUID]
		if later == nil || later.Kind != string(events.FaultXID) && f.Kind == string(events.FaultXID) && later.Time.Sub(f.Time) < time.Minute {
			picked[f.GPUID] = &latestFirst[i]
		}
	}
	return picked
}

// mark says so where one concern is simulated and others may not be.
func (v *visit) mark(title string, simulated bool) string {
	if simulated && !v.allSimulated() {
		return title + " (simulated)"
	}
	return title
}

func (v *visit) gpuConcern(id string, tone ui.Tone, icon, predicate, detail, age string) ui.Finding {
	title := v.gpuName(id) + " " + predicate
	return ui.Finding{Tone: tone, Icon: icon, Title: v.mark(title, v.names[id] != nil && v.names[id].Simulated), Detail: detail, Age: age, URL: v.link("/gpu", "id", id)}
}

func brokenConcern(v *visit, g *live.GPU, recorded *query.FaultEntry) ui.Finding {
	detail, age := "It is out of service.", "now"
	if recorded != nil {
		detail, age = faultWords(recorded.Kind, recorded.Code, recorded.Detail), show.Ago(recorded.Time, v.now)
	} else if f := g.Fault; f != nil {
		detail, age = faultWords(string(f.Kind), f.Code, f.Detail), show.Ago(f.Time(), v.now)
	}
	return v.gpuConcern(g.ID, ui.Bad, "alert", "is "+string(g.State), detail, age)
}

func silentConcern(v *visit, g *live.GPU) ui.Finding {
	return ui.Finding{Tone: ui.Bad, Icon: "silent", Title: v.mark(g.Node+" is silent", g.Simulated), Age: show.Ago(g.Seen, v.now),
		Detail: "Its readings are stale. Run gpuyard doctor on that machine.", URL: v.link("/node", "name", g.Node)}
}

func lossConcerns(v *visit, losses []query.LossEntry) (all []ui.Finding) {
	for _, l := range losses {
		title := show.Count(l.Count, "message") + " could not be stored"
		if l.View == "gaps" {
			title = "Events were lost in " + show.Count(l.Count, "gap")
		}
		all = append(all, ui.Finding{Tone: ui.Warn, Icon: "reports", Title: title, Age: show.Ago(l.Latest, v.now),
			Detail: "The view gpuyard." + l.View + " has the causes.", URL: "/reports/coverage"})
	}
	return all
}

func growthConcerns(v *visit, growth []query.GrowthEntry) (all []ui.Finding) {
	for _, g := range slices.SortedFunc(slices.Values(growth), func(a, b query.GrowthEntry) int { return cmp.Compare(a.SecondsUntilFull, b.SecondsUntilFull) }) {
		perHour := show.Or(g.BytesPerSecond, func(rate float64) string { return show.Bytes(rate * 3600) })
		detail := fmt.Sprintf("%s grows by %s an hour.", cmp.Or(orEmpty(g.Workload), "Its memory"), perHour)
		all = append(all, v.gpuConcern(g.GPUID, ui.Warn, "growth", "is running out of memory", detail, "full in "+show.Seconds(g.SecondsUntilFull)))
	}
	return all
}

func idleConcerns(v *visit, holders []query.IdleRow) (all []ui.Finding) {
	for _, h := range holders {
		if h.IdleSince == nil || h.Workload == nil || !stillIdle(v, h) {
			continue
		}
		age, detail := "for "+show.Span(v.now.Sub(*h.IdleSince)), "On "+v.gpusCell(h.GPUIDs).Text
		if v.now.Sub(*h.IdleSince) > day-10*time.Minute { // the read goes no further back
			age = "all day"
		}
		if h.UserName != nil {
			detail += ". Its user is " + *h.UserName
		}
		title := *h.Workload + " holds " + show.Count(len(h.GPUIDs), "idle GPU")
		all = append(all, ui.Finding{Tone: ui.Warn, Icon: "clock", Title: v.mark(title, h.Simulated), Detail: detail + ".", Age: age, URL: v.link("/workload", "id", *h.Workload)})
	}
	return all
}

// stillIdle checks the database's word, which may be older, against the present. A grant with no process shows only in the database.
func stillIdle(v *visit, h query.IdleRow) bool {
	return slices.ContainsFunc(h.GPUIDs, func(id string) bool {
		g := v.names[id]
		if g == nil || !g.State.Reporting() {
			return false
		}
		owner := ownerOf(g, *h.Workload)
		return owner == nil && strings.HasPrefix(*h.Workload, "run:") || owner != nil && (g.State != live.Busy || len(g.Owners) > 1 && live.Rank(owner.Utilization) < fleet.IdleBelowPercent)
	})
}

func drainConcerns(v *visit, drains []query.DrainEntry) (all []ui.Finding) {
	for _, d := range drains {
		if g := v.names[d.GPUID]; g != nil && g.State.Reporting() && !g.State.Broken() {
			detail := "It takes no grants until gpuyard undrain. " + capital(orEmpty(d.Reason))
			all = append(all, v.gpuConcern(d.GPUID, ui.Quiet, "silent", "is drained", detail, show.Ago(d.Time, v.now)))
		}
	}
	return all
}
