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

// unknown is the cell for a value that is not known, or does not apply.
var unknown render.Cell

// Queue has a row for each grant, then each waiter, then each drained GPU.
func Queue(listing grants.Listing, now time.Time) render.Table {
	table := render.Table{Columns: []string{
		"grant_id", "state", "position", "user_name", "workload", "node", "gpu_ids", "gpu_count", "grant_bytes",
		"peak_used_bytes", "age_seconds", "notes", "name", "priority",
	}}

	for _, grant := range slices.Concat(listing.Grants, listing.Waiters) {
		table.Add(grantRow(grant, now)...)
	}
	for _, drain := range listing.Drains {
		table.Add(
			unknown, // grant_id
			render.Text("drained"),
			unknown, // position
			render.Text(drain.UserName),
			unknown, // workload
			render.Text(drain.Node),
			render.List([]string{drain.GPUID}),
			render.Int(1),
			unknown, // grant_bytes
			unknown, // peak_used_bytes
			age(drain.SinceUnixUS, now),
			render.TextOrUnknown(drain.Reason),
			unknown, // name
			unknown, // priority
		)
	}
	return table
}

// grantRow describes a grant, which has GPUs, or a waiter, which has a position.
func grantRow(grant grants.Grant, now time.Time) []render.Cell {
	queued := grant.State == grants.Queued
	var position, gpus render.Cell
	if queued {
		position = render.Int(int64(grant.Position))
	} else {
		gpus = gpuList(grant.GPUs)
	}

	bytes := render.Bytes(grant.Bytes)
	if queued && grant.Bytes == 0 {
		bytes = unknown // it waits for whole GPUs, of any size
	}

	since := grant.AskedUnixUS
	if grant.GrantedUnixUS != nil {
		since = *grant.GrantedUnixUS
	}

	return []render.Cell{
		render.Text(grant.GrantID).Showing(fmt.Sprintf("%.12s", grant.GrantID)),
		render.Text(string(grant.State)),
		position,
		render.Text(grant.UserName),
		render.Text(grant.Workload),
		render.TextOrUnknown(grant.Node),
		gpus,
		render.Int(int64(grant.GPUCount)),
		bytes,
		render.Maybe(grant.PeakUsedBytes, render.Bytes),
		age(since, now),
		render.TextOrUnknown(strings.Join(grantNotes(grant), ", ")),
		render.TextOrUnknown(grant.Name),
		render.Int(grant.Priority),
	}
}

func age(sinceUnixUS int64, now time.Time) render.Cell {
	return render.Span(max(0, now.Sub(time.UnixMicro(sinceUnixUS))).Round(time.Second))
}

// gpuList shows people the indexes that nvidia-smi shows them. Programs get the ids.
func gpuList(gpus []grants.GPU) render.Cell {
	var ids, shown []string
	for _, gpu := range gpus {
		name := gpu.DeviceIdentifier
		if gpu.DeviceIndex != nil && !strings.HasPrefix(name, "MIG-") {
			name = fmt.Sprint(*gpu.DeviceIndex)
		}
		ids = append(ids, gpu.GPUID)
		shown = append(shown, name)
	}
	return render.List(ids).Showing(strings.Join(shown, ","))
}

// grantNotes lists what is special about a grant, in alphabetical order.
func grantNotes(grant grants.Grant) []string {
	var notes []string
	if grant.KeptBy != nil {
		notes = append(notes, fmt.Sprintf("kept by process %d (%s)", grant.KeptBy.PID, grant.KeptBy.Name))
	}
	if grant.Model != "" {
		notes = append(notes, "model "+grant.Model)
	}
	if grant.Movable {
		notes = append(notes, "movable")
	}
	if !grant.Whole && grant.PeakUsedBytes != nil && *grant.PeakUsedBytes > grant.Bytes {
		notes = append(notes, "over its grant")
	}
	if grant.MigrationID != "" && !grant.Adopted {
		notes = append(notes, "reserved for a move")
	}
	if grant.Simulated {
		notes = append(notes, "simulated")
	}
	if grant.Whole {
		notes = append(notes, "whole")
	}
	return notes
}

// Rooms has a row for each GPU, with what it has free and who holds the rest.
func Rooms(rooms []grants.Room) render.Table {
	table := render.Table{Columns: []string{"gpu_id", "free_bytes", "total_bytes", "simulated", "closed", "holders"}}
	for _, room := range rooms {
		table.Add(
			render.Text(room.GPUID),
			render.Maybe(room.FreeBytes, render.Bytes),
			render.Maybe(room.TotalBytes, render.Bytes),
			render.Bool(room.Simulated),
			render.TextOrUnknown(room.Closed),
			holderList(room),
		)
	}
	return table
}

func holderList(room grants.Room) render.Cell {
	texts := []string{} // JSON gets an empty list, not null
	for _, holder := range room.Holders {
		text := cmp.Or(holder.Workload, holder.UserName, "unknown") + " " + units.FormatSize(holder.Bytes)
		if holder.GrantID == "" {
			text += " (no grant)"
		}
		texts = append(texts, text)
	}
	return render.List(texts).Showing(cmp.Or(strings.Join(texts, ", "), "none"))
}
