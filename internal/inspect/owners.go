package inspect

import (
	"math"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// This file splits a GPU among its owners as docs/reference/accounting.md says, and as sum_owners does in SQL.

// displayPrograms are the display servers and the driver's daemons, which hold no GPU.
// A test keeps the list equal to that of gpuyard_store.is_display.
var displayPrograms = []string{
	"xorg", "xorg.bin", "xwayland", "xvnc",
	"gnome-shell", "mutter", "kwin", "kwin_x11", "kwin_wayland", "plasmashell",
	"sway", "hyprland", "weston", "cinnamon", "xfwm4",
	"gdm", "sddm-greeter",
	"dwm.exe", "explorer.exe",
	"nvidia-persistenced", "nvidia-cuda-mps-server",
}

func isDisplay(program string) bool {
	return program == "X" || slices.Contains(displayPrograms, strings.ToLower(program))
}

// use is what one sample shows of an owner.
type use struct {
	runs      bool // it has a process
	allocated bool // a scheduler gave it the GPU
	grant     *grant
	reported  mean // its processes' utilisation, of which the sum counts
	memory    mean // and their memory

	// percent is its part of the device's utilisation, or NaN.
	percent float64
	// guessed says that percent is an even split of a busy GPU, which is no evidence that this owner was idle.
	guessed bool
	// alone says that the device's readings are this owner's doing.
	alone bool
}

// others is what runs on a GPU besides its owners.
type others struct {
	displayPercent float64
	// unowned holds the processes whose workload is unknown. They count as one owner.
	unowned      use
	unownedCount int
}

// findOwners marks the holdings that a GPU's measurement or a grant shows. It reports whether the processes could
// be listed.
func (in *Inspector) findOwners(g *gpu, timeUS int64) (listed bool) {
	g.others = others{}
	granted := in.grants.byGPU[g.GPUID]

	for _, p := range g.Processes {
		if isDisplay(optional.OrZero(p.Program)) {
			g.others.displayPercent += float64(optional.OrZero(p.ComputeUtilization))
			continue
		}

		u := &g.others.unowned
		if h := in.hold(g, workloadOf(p, granted), p.UserName, timeUS); h != nil {
			u = &h.use
		} else {
			g.others.unownedCount++
		}
		u.runs = true
		u.reported.add(number(p.ComputeUtilization))
		u.memory.add(number(p.MemoryUsed))
	}

	for _, a := range g.Allocations {
		if h := in.hold(g, a.Workload, nil, timeUS); h != nil {
			h.allocated = true
		}
	}

	listed = g.isRead() && g.ProcessesKnown()
	for _, gr := range granted {
		if gr.grantedUS > timeUS {
			continue
		}
		if h := in.hold(g, gr.workload, gr.user, timeUS); h != nil {
			h.grant = gr
		}
		if listed {
			gr.noteUse(g, timeUS)
		}
	}
	return listed
}

// workloadOf gives a process under a grant to the grant's workload, whatever else it is part of.
func workloadOf(p *events.Process, granted []*grant) string {
	for _, gr := range granted {
		if gr.id == optional.OrZero(p.GrantID) {
			return gr.workload
		}
	}
	return optional.OrZero(p.Workload)
}

// totals are over all the owners of one GPU.
type totals struct {
	holders    float64
	running    float64
	unreported float64 // those that run, and report no utilisation
	reported   float64 // percent, with that of display servers
}

func (t *totals) add(u *use) {
	t.holders++
	t.reported += u.reported.sum
	if u.runs {
		t.running++
	}
	if u.runs && u.reported.count == 0 {
		t.unreported++
	}
}

// splitUse gives each owner its part of the GPU's utilisation. That of one which the sample does not show is unknown.
func (g *gpu) splitUse(timeUS int64) {
	all := totals{reported: g.others.displayPercent}
	if g.others.unowned.runs {
		all.add(&g.others.unowned)
	}
	for _, h := range g.holdings {
		if h.seenUS == timeUS {
			all.add(&h.use)
		}
	}
	g.holders = all.holders

	device := number(g.ComputeUtilization)
	for _, h := range g.holdings {
		if h.seenUS != timeUS || !g.isRead() {
			h.percent = math.NaN()
			h.alone = false
			continue
		}

		h.percent = h.partOf(device, all)
		splitEvenly := (h.runs && all.unreported > 1) || (all.running == 0 && all.holders > 1)
		h.guessed = h.reported.count == 0 && splitEvenly && device-all.reported >= fleet.IdleBelowPercent
		h.alone = g.isCard() && !g.HasSlices && !h.guessed && (all.holders == 1 || (device > 0 && h.percent >= 0.95*device))
	}
}

// partOf is an owner's part of a device's utilisation. The first rule that applies decides.
func (u *use) partOf(device float64, all totals) float64 {
	own := u.reported.total()
	rest := max(device-all.reported, 0)

	switch {
	case math.IsNaN(device):
		return own * 100 / max(all.reported, 100)
	case all.running == 0:
		return rest / all.holders
	case !u.runs:
		return 0
	case math.IsNaN(own):
		return rest / all.unreported
	case all.reported == 0 && all.unreported > 0:
		return 0
	case all.reported == 0:
		return device / all.running
	case all.unreported > 0:
		return own * min(device/all.reported, 1)
	}
	return own * device / all.reported
}

// isIdle is the rule for one sample. An owner whose use is unknown is neither idle nor busy.
func (u *use) isIdle() bool { return u.percent < fleet.IdleBelowPercent && !u.guessed }

func (u *use) isBusy() bool { return u.percent >= fleet.IdleBelowPercent && !u.guessed }

// bytes is the memory that the owner holds, or NaN.
func (h *holding) bytes() float64 {
	switch {
	case h.memory.count > 0:
		return h.memory.sum
	case h.gpu.holders == 1:
		return number(h.gpu.MemoryUsed)
	case !h.runs && h.gpu.isRead() && h.gpu.ProcessesKnown():
		return 0
	}
	return math.NaN()
}
