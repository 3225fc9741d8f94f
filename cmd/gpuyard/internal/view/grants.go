package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

var unknown render.Cell

// Queue has a row for each grant, then each waiter, then each drained GPU.
func Queue(l grants.Listing, now time.Time) render.Table {
	t := render.Table{Columns: []string{
		"grant_id", "state", "position", "user_name", "workload", "node", "gpu_ids", "gpu_count", "grant_bytes", "peak_used_bytes", "age_seconds", "notes",
	}}
	age := func(unixUS int64) render.Cell {
		return render.Span(max(0, now.Sub(time.UnixMicro(unixUS))).Round(time.Second))
	}
	for _, g := range slices.Concat(l.Grants, l.Waiters) {
		position, gpus, bytes := render.Int(int64(g.Position)), unknown, render.Bytes(g.Bytes)
		if g.State != grants.Queued {
			position, gpus = unknown, gpuList(g.GPUs)
		} else if g.Bytes == 0 {
			bytes = unknown
		}
		t.Add(render.Text(g.GrantID).Showing(fmt.Sprintf("%.12s", g.GrantID)), render.Text(string(g.State)), position,
			render.Text(g.UserName), render.Text(g.Workload), optional(g.Node), gpus, render.Int(int64(g.GPUCount)), bytes,
			render.Maybe(g.PeakUsedBytes, render.Bytes), age(*cmp.Or(g.GrantedUnixUS, &g.AskedUnixUS)), optional(strings.Join(notes(g), ", ")))
	}
	for _, d := range l.Drains {
		t.Add(unknown, render.Text("drained"), unknown, render.Text(d.UserName), unknown, render.Text(d.Node), render.List([]string{d.GPUID}),
			render.Int(1), unknown, unknown, age(d.SinceUnixUS), optional(d.Reason))
	}
	return t
}

// gpuList shows people the indexes that nvidia-smi shows them. Programs get the ids.
func gpuList(gpus []grants.GPU) render.Cell {
	var ids []string
	var shown string
	for _, g := range gpus {
		name := g.DeviceIdentifier
		if g.DeviceIndex != nil && !strings.HasPrefix(name, "MIG-") {
			name = fmt.Sprint(*g.DeviceIndex)
		}
		ids, shown = append(ids, g.GPUID), shown+","+name
	}
	return render.List(ids).Showing(strings.TrimPrefix(shown, ","))
}

func notes(g grants.Grant) []string {
	notes := []string{}
	for note, holds := range map[string]bool{
		"whole": g.Whole, "movable": g.Movable, "simulated": g.Simulated, "reserved for a move": g.MigrationID != "" && !g.Adopted,
		"over its grant": !g.Whole && g.PeakUsedBytes != nil && *g.PeakUsedBytes > g.Bytes,
	} {
		if holds {
			notes = append(notes, note)
		}
	}
	slices.Sort(notes)
	return notes
}

// Rooms has a row for each GPU.
func Rooms(rooms []grants.Room) render.Table {
	t := render.Table{Columns: []string{"gpu_id", "free_bytes", "total_bytes", "simulated", "closed", "holders"}}
	for _, r := range rooms {
		holders := []string{}
		for _, h := range r.Holders {
			holder := cmp.Or(h.Workload, h.UserName, "unknown") + " " + units.FormatSize(h.Bytes)
			if h.GrantID == "" {
				holder += " (no grant)"
			}
			holders = append(holders, holder)
		}
		t.Add(render.Text(r.GPUID), render.Maybe(r.FreeBytes, render.Bytes), render.Maybe(r.TotalBytes, render.Bytes),
			render.Bool(r.Simulated), optional(r.Closed), render.List(holders).Showing(cmp.Or(strings.Join(holders, ", "), "none")))
	}
	return t
}

func optional(s string) render.Cell {
	if s == "" {
		return unknown
	}
	return render.Text(s)
}
