package pages

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	pageTiles     = 128
	frontConcerns = 5
	maxModels     = 100
)

// shelves are the fleet page's filters by state.
var shelves = []struct {
	name, text string
	holds      func(live.State) bool
}{
	{"", "All", func(s live.State) bool { return s != live.Gone }},
	{"unwell", "Unwell", func(s live.State) bool { return s.Broken() || s == live.Throttled }},
	{"stale", "Stale", func(s live.State) bool { return s == live.Stale }},
	{"busy", "Busy", func(s live.State) bool { return s == live.Busy }},
	{"idle", "Idle", func(s live.State) bool { return s == live.Idle }},
	{"free", "Free", func(s live.State) bool { return s == live.Free }},
	{"imported", "Imported", func(s live.State) bool { return s == live.Imported }},
	{"gone", "Gone", func(s live.State) bool { return s == live.Gone }},
}

func (s *site) fleet(v *visit) error {
	v.page.Section, v.page.Title, v.page.Refresh = "Fleet", "Fleet", int(liveInterval.Seconds())
	s.background.history.start()
	s.background.recent.start()
	inv := s.inventory(v)
	inv.warn(v)
	if len(inv.gpus) == 0 {
		v.page.Add(ui.Empty{Icon: "fleet", Title: "No GPU has reported yet", Command: "gpuyard producer",
			Text: "Run a producer on each GPU machine, and its GPUs appear here within seconds. To look around first, start gpuyard up --demo."})
		return settled(inv.dbErr)
	}
	measured, modelled := live.Sum(inv.gpus, false), live.Sum(inv.gpus, true)
	simulated := v.dataset(measured.GPUs > 0, modelled.GPUs > 0)
	if simulated {
		v.page.Add(fleetStats(modelled))
	} else if measured.GPUs > 0 {
		v.page.Add(fleetStats(measured))
	}
	past, err := s.background.history.get(v.now.Add(patience))
	if err != nil {
		v.page.Add(ui.Notice{Tone: ui.Warn, Text: s.withoutHistory(v, err)})
	}
	if v.pageNumber() == 1 {
		v.page.Add(s.overview(v, concerns(v, inv, past), past, simulated))
	}
	return fleetTiles(v, inv.gpus, past.drained())
}

// settled drops the error of a read that is merely still running.
func settled(err error) error {
	if errors.Is(err, errNotYet) {
		return nil
	}
	return err
}

func (s *site) withoutHistory(v *visit, err error) string {
	if errors.Is(err, errNotYet) {
		return "Idle holders, growing memory and past faults are still being read from the database."
	}
	p := s.explainFailure(v, err)
	return p.title + ", so idle holders, growing memory and past faults are missing here. " + p.text
}

func fleetStats(t live.Totals) ui.Stats {
	health := ui.Stat{Label: "GPUs in service", Value: whole(t.GPUs - t.Broken - t.Stale), Tone: toneIf(t.Broken+t.Stale, ui.Bad)}
	health.Note = "of " + whole(t.GPUs) + " on " + show.Count(t.Nodes, "node")
	stats := ui.Stats{
		health,
		{Label: "Utilisation", Value: show.Or(t.Utilization, show.Percent), Note: "mean, now"},
		{Label: "Memory", Value: show.Or(percentOf(t.MemoryUsed, t.MemoryTotal), show.Percent),
			Note: show.Or(t.MemoryUsed, show.Bytes) + " of " + show.Or(t.MemoryTotal, show.Bytes)},
		{Label: "Held but idle", Value: whole(t.Idle), Note: "of " + whole(t.Owned) + " with an owner", Tone: toneIf(t.Idle, ui.Warn)},
		{Label: "Free", Value: whole(t.Free), Note: "with no owner"},
		{Label: "Power", Value: show.Or(t.Power, show.Watts), Note: "drawn by the GPUs"},
	}
	for i := 1; i < len(stats) && t.Stale == t.GPUs; i++ {
		stats[i].Value, stats[i].Note = show.Dash, "no fresh reading"
	}
	return stats
}

// overview sets the worst concerns beside the last day's use.
func (s *site) overview(v *visit, all []ui.Finding, past history, simulated bool) ui.Grid {
	attention := ui.Attention{Items: all[:min(len(all), frontConcerns)]}
	if len(all) > 0 {
		attention.Count = whole(len(all))
	}
	if len(all) > frontConcerns {
		attention.More = ui.Link{Text: "See all", URL: "/attention"}
	}
	recent, err := s.background.recent.get(v.now.Add(patience))
	if err != nil {
		return ui.Grid{attention}
	}
	recent.span.from = recent.span.from.In(v.now.Location())
	return ui.Grid{attention, newPlotter(recent.span, recent.points, simulated, past.marks(v, simulated)).allocation("GPUs, last " + recent.span.name)}
}

func fleetTiles(v *visit, gpus []*live.GPU, drained map[string]bool) error {
	words, model := live.Words(v.text()), v.param("model")
	matching := only(gpus, func(g *live.GPU) bool { return g.Matches(words) && (model == "" || g.Model == model) })
	tabs, shown, err := shelve(v, matching)
	if err != nil {
		return err
	}
	filters := v.filters("Node, GPU, workload or user", tabs)
	filters.Legend = []ui.Key{{Name: "Utilisation", Style: "c1"}, {Name: "Memory", Style: "c2"}}
	if models := modelsOf(gpus); len(models) > 1 {
		filters.Selects, filters.Keep = []ui.Select{{Name: "model", All: "All models", Value: model, Options: models}}, v.keep("q", "model")
	}
	if v.page.Add(filters); len(shown) == 0 {
		v.page.Add(v.noMatch())
		return nil
	}
	shown, pager := pageOf(v, worstNodesFirst(shown), pageTiles)
	v.page.Add(ui.Nodes{Nodes: nodeCards(v, shown, drained), Pager: pager})
	return nil
}

// shelve returns a tab for each shelf that has GPUs, and the GPUs on the chosen shelf.
func shelve(v *visit, gpus []*live.GPU) (tabs []ui.Link, shown []*live.GPU, err error) {
	var names []string
	for _, shelf := range shelves {
		on := only(gpus, func(g *live.GPU) bool { return shelf.holds(g.State) })
		tab := v.tab("state", v.param("state"), shelf.name, shelf.text)
		if names, tab.Note = append(names, shelf.name), whole(len(on)); tab.Current {
			shown = on
		}
		if len(on) > 0 || tab.Current || shelf.name == "" {
			tabs = append(tabs, tab)
		}
	}
	_, err = v.choice("state", names...)
	return tabs, shown, err
}

func modelsOf(gpus []*live.GPU) []string {
	models := map[string]bool{}
	for _, g := range gpus {
		if g.Model != "" && len(models) < maxModels {
			models[g.Model] = true
		}
	}
	return slices.Sorted(maps.Keys(models))
}

// worstNodesFirst brings trouble to the first page. Idleness comes and goes, so it does not reorder nodes.
func worstNodesFirst(gpus []*live.GPU) []*live.GPU {
	worst := map[string]int{}
	for _, g := range gpus {
		worst[g.Node] = max(worst[g.Node], urgency(g.State))
	}
	slices.SortStableFunc(gpus, func(a, b *live.GPU) int { return cmp.Compare(worst[b.Node], worst[a.Node]) })
	return gpus
}

func urgency(state live.State) int {
	switch {
	case state.Broken():
		return 4
	case state == live.Stale:
		return 3
	case state == live.Throttled:
		return 2
	case state.Reporting():
		return 1
	}
	return 0
}

func (s *site) attention(v *visit) error {
	v.page.Section, v.page.Title, v.page.Refresh = "Fleet", "Attention", int(liveInterval.Seconds())
	v.page.Crumbs, v.page.Lede = []ui.Link{{Text: "Fleet", URL: "/"}}, "Faults, silent nodes, growing memory and idle holders, the worst first."
	s.background.history.start()
	inv := s.inventory(v)
	inv.warn(v)
	past, err := s.background.history.get(v.now.Add(patience))
	if err != nil {
		v.page.Add(ui.Notice{Tone: ui.Warn, Text: s.withoutHistory(v, err)})
	}
	v.dataset(false, len(inv.gpus) > 0 && !slices.ContainsFunc(inv.gpus, func(g *live.GPU) bool { return !g.Simulated }))
	all := concerns(v, inv, past)
	shown, pager := pageOf(v, all, pageRows)
	v.page.Add(ui.Attention{Items: shown, Count: whole(len(all)), Pager: pager})
	return nil
}
