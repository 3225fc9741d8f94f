package pages

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// maxNamedOwners bounds a tile's tooltip.
const maxNamedOwners = 8

// nodeCards groups GPUs that follow each other by their node.
func nodeCards(v *visit, gpus []*live.GPU, drained map[string]bool) []ui.Node {
	var cards []ui.Node
	for _, g := range gpus {
		if len(cards) == 0 || cards[len(cards)-1].Name != g.Node {
			cards = append(cards, nodeCard(v, g))
		}
		card := &cards[len(cards)-1]
		card.Tiles = append(card.Tiles, tile(v, g, drained[g.ID]))
		if g.Parent == "" && !strings.Contains(card.Note, g.Model) {
			card.Note = strings.TrimPrefix(card.Note+", "+g.Model, ", ")
		}
	}
	return cards
}

func nodeCard(v *visit, first *live.GPU) ui.Node {
	card := ui.Node{Name: first.Node, URL: v.link("/node", "name", first.Node)}
	if first.State == live.Stale {
		card.Badges = append(card.Badges, ui.Badge{Text: "Silent for " + show.Span(v.now.Sub(first.Seen)), Tone: ui.Warn})
	}
	if first.Simulated && !v.allSimulated() {
		card.Badges = append(card.Badges, simulatedBadge)
	}
	return card
}

// allSimulated reports whether the page's own badge already marks everything on it.
func (v *visit) allSimulated() bool {
	return v.page.Switch == nil && slices.Contains(v.page.Badges, simulatedBadge)
}

func tile(v *visit, g *live.GPU, drained bool) ui.Tile {
	t := ui.Tile{
		URL: v.link("/gpu", "id", g.ID), Name: g.Name(), Class: tileClass(g.State),
		Utilization: show.Or(g.Utilization, show.Percent), UtilizationWidth: ui.Share(live.Rank(g.Utilization), 100),
		Memory: show.Or(g.MemoryUsed, show.Bytes), MemoryWidth: ui.Share(live.Rank(g.MemoryUsed), live.Rank(g.MemoryTotal)),
		Footer: show.Or(g.Temperature, show.Celsius) + " · " + show.Or(g.Power, show.Watts),
	}
	if !g.State.Reporting() && !g.Seen.IsZero() {
		t.Footer = "Seen " + show.Ago(g.Seen, v.now)
	}
	if drained && (g.State == live.Busy || g.State == live.Free || g.State == live.Idle) {
		t.State, t.Class = "Drained", "warn"
	} else if g.State != live.Busy {
		t.State = capital(string(g.State))
	}
	t.Owner, t.Owners = ownerLine(g)
	t.Unowned = len(g.Owners) == 0 || !g.State.Reporting()
	return t
}

func tileClass(state live.State) string {
	switch {
	case !state.Reporting():
		return "stale"
	case state == live.Free:
		return "free"
	}
	return string(gpuTone(state))
}

func gpuTone(state live.State) ui.Tone {
	switch {
	case state.Broken():
		return ui.Bad
	case state == live.Idle || state == live.Throttled || state == live.Stale:
		return ui.Warn
	case state == live.Busy:
		return ui.Good
	}
	return ui.Quiet
}

func ownerLine(g *live.GPU) (short, full string) {
	if len(g.Owners) == 0 && (g.State == live.Free || g.State == live.Busy) {
		return "No owner", ""
	} else if len(g.Owners) == 0 {
		return show.Dash, ""
	}
	var names []string
	for _, o := range g.Owners[:min(len(g.Owners), maxNamedOwners)] {
		names = append(names, cmp.Or(o.Workload, "unknown owner"))
	}
	if short = show.ShortWorkload(names[0]); len(g.Owners) > 1 {
		short += " +" + whole(len(g.Owners)-1)
	}
	return short, strings.Join(names, "\n")
}
