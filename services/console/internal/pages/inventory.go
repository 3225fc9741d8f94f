package pages

import (
	"errors"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// inventory is every GPU: those heard on the stream, and those that only the database knows.
type inventory struct {
	gpus  []*live.GPU // ordered by place
	deaf  string      // why the stream is not being heard, in which case a node's silence means nothing
	dbErr error
}

func (s *site) inventory(v *visit) inventory {
	deadline := v.now.Add(patience)
	known, err := s.background.gpus.get(deadline)
	inv := inventory{dbErr: err}
	if s.Stream(v.ctx) != nil {
		inv.deaf = "NATS is away, so the readings of the present are stale. Check it with gpuyard status."
	} else if !caughtUp(s.Tracker, deadline) {
		inv.deaf = "The console has just started, and is still reading the stream."
	}
	inv.gpus = merge(s.Tracker.GPUs(time.Now()), known, v.now)
	return inv
}

func caughtUp(t *live.Tracker, deadline time.Time) bool {
	select {
	case <-t.CaughtUp():
		return true
	case <-time.After(max(time.Until(deadline), 10*time.Millisecond)):
		return false
	}
}

func merge(heard []*live.GPU, known []query.GPUEntry, now time.Time) []*live.GPU {
	seen, nodeSeen := make(map[string]bool, len(heard)), map[string]time.Time{}
	for _, g := range heard {
		seen[g.ID], nodeSeen[g.Node] = true, g.Seen
	}
	all := heard
	for _, k := range known {
		if !seen[k.GPUID] {
			seen[k.GPUID], all = true, append(all, unheard(k, nodeSeen[k.Node], now))
		}
	}
	if len(all) > len(heard) {
		slices.SortFunc(all, live.ByPlace)
	}
	return all
}

// unheard describes a GPU that is not on the stream. It is gone if its node has reported without it since, or after a long silence.
func unheard(k query.GPUEntry, nodeSeen, now time.Time) *live.GPU {
	g := &live.GPU{
		ID: k.GPUID, Node: k.Node, Parent: k.ParentGPUID, Model: k.GPUName, Index: k.DeviceIndex,
		MemoryTotal: show.Float(k.MemoryTotalBytes), Simulated: k.Simulated, State: live.Stale,
	}
	if k.LastSeen != nil {
		g.Seen = *k.LastSeen
	}
	if k.Imported {
		g.State = live.Imported
	} else if nodeSeen.After(g.Seen) || now.Sub(g.Seen) > live.ForgetAfter {
		g.State = live.Gone
	}
	return g
}

// warn tells the reader if the present is not being heard.
func (inv inventory) warn(v *visit) {
	if inv.deaf != "" {
		v.page.Add(ui.Notice{Tone: ui.Warn, Text: inv.deaf})
	}
}

// missing is the failure for something that is not in the inventory, which may only be incomplete.
func (inv inventory) missing(what string) error {
	if inv.dbErr != nil && !errors.Is(inv.dbErr, errNotYet) {
		return inv.dbErr
	}
	return notFound(what, "It has not reported, and is in no imported log. Search for a part of its name.")
}
