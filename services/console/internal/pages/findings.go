package pages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// listFindings lists the problems that someone should look at, the worst first.
func listFindings(req *pageRequest, inv inventory, past history) []ui.Finding {
	req.gpus = inv.byID()
	faults := faultsByGPU(past.faults)

	var broken, silent, unmeasured, throttled, recovered, drained []ui.Finding
	for i, gpu := range inv.gpus {
		if gpu.Parent != "" {
			continue // A MIG slice has the problems of its GPU.
		}

		if gpu.Drain != nil && gpu.State.Reporting() && !gpu.State.Broken() {
			drained = append(drained, drainFinding(req, gpu))
		}

		switch {
		case gpu.State.Broken():
			broken = append(broken, brokenFinding(req, gpu, faults[gpu.ID]))
		case gpu.State == live.Stale:
			// A node is listed once, and not at all while the console itself cannot read the stream.
			// Nor is an emptied one, which may have been switched off.
			isListed := i > 0 && inv.gpus[i-1].Node == gpu.Node && inv.gpus[i-1].State == live.Stale
			if inv.streamProblem == "" && !isListed && !gpu.NodeEmptied {
				silent = append(silent, silentFinding(req, gpu))
			}
		case gpu.State == live.Unmeasured:
			unmeasured = append(unmeasured, unmeasuredFinding(req, gpu))
		case gpu.State == live.Throttled:
			throttled = append(throttled, throttledFinding(req, gpu))
		case faults[gpu.ID] != nil && gpu.State.Reporting():
			recovered = append(recovered, recoveredFinding(req, gpu, faults[gpu.ID]))
		}
	}

	return slices.Concat(
		broken,
		silent,
		unmeasured,
		lossFindings(req, past.losses),
		growthFindings(req, past.growth),
		throttled,
		recovered,
		idleFindings(req, past.idle),
		drained,
	)
}

// faultsByGPU picks each GPU's latest fault, or an XID in the minute before it, which says more.
func faultsByGPU(latestFirst []query.FaultEntry) map[string]*query.FaultEntry {
	const xid = string(events.FaultXID)

	picked := map[string]*query.FaultEntry{}
	for i, fault := range latestFirst {
		later := picked[fault.GPUID]
		explainsLater := later != nil && later.Kind != xid && fault.Kind == xid && later.Time.Sub(fault.Time) < time.Minute
		if later == nil || explainsLater {
			picked[fault.GPUID] = &latestFirst[i]
		}
	}
	return picked
}

// gpuFinding completes a finding about a GPU: it puts the GPU's name before the title, and links to the GPU's page.
func (req *pageRequest) gpuFinding(id string, finding ui.Finding) ui.Finding {
	title := req.gpuName(id) + " " + finding.Title
	simulated := req.gpus[id] != nil && req.gpus[id].Simulated

	finding.Title = req.markSimulated(title, simulated)
	finding.URL = req.link("/gpu", "id", id)
	return finding
}

// brokenFinding gives as the cause the fault from the database if there is one, and else the one from the stream.
func brokenFinding(req *pageRequest, gpu *live.GPU, recorded *query.FaultEntry) ui.Finding {
	finding := ui.Finding{
		Tone:   ui.Bad,
		Icon:   "alert",
		Title:  "is " + string(gpu.State),
		Detail: "It is out of service.",
		Age:    "now",
	}

	if recorded != nil {
		finding.Detail = describeFault(recorded.Kind, recorded.Code, recorded.Detail)
		finding.Age = show.Ago(recorded.Time, req.now)
	} else if fault := gpu.Fault; fault != nil {
		finding.Detail = describeFault(string(fault.Kind), fault.Code, fault.Detail)
		finding.Age = show.Ago(fault.Time(), req.now)
	}
	return req.gpuFinding(gpu.ID, finding)
}

func silentFinding(req *pageRequest, gpu *live.GPU) ui.Finding {
	return ui.Finding{
		Tone:   ui.Bad,
		Icon:   "silent",
		Title:  req.markSimulated(gpu.Node+" is silent", gpu.Simulated),
		Detail: "Its readings are stale. Run gpuyard doctor on that machine.",
		Age:    show.Ago(gpu.Seen, req.now),
		URL:    req.link("/node", "name", gpu.Node),
	}
}

func throttledFinding(req *pageRequest, gpu *live.GPU) ui.Finding {
	return req.gpuFinding(gpu.ID, ui.Finding{
		Tone:   ui.Warn,
		Icon:   "pulse",
		Title:  "is throttled",
		Detail: "Heat or a power brake slows it. It is at " + show.Or(gpu.Temperature, show.Celsius) + ".",
		Age:    "now",
	})
}

// recoveredFinding is about a GPU that works again after a hardware fault.
func recoveredFinding(req *pageRequest, gpu *live.GPU, fault *query.FaultEntry) ui.Finding {
	return req.gpuFinding(gpu.ID, ui.Finding{
		Tone:   ui.Warn,
		Icon:   "alert",
		Title:  "had a hardware fault",
		Detail: describeFault(fault.Kind, fault.Code, fault.Detail) + ". It answers again.",
		Age:    show.Ago(fault.Time, req.now),
	})
}

// lossFindings are about events that did not reach the database.
func lossFindings(req *pageRequest, losses []query.LossEntry) (findings []ui.Finding) {
	for _, loss := range losses {
		title := show.Count(loss.Count, "message") + " could not be stored"
		if loss.View == "gaps" {
			title = "Events were lost in " + show.Count(loss.Count, "gap")
		}

		findings = append(findings, ui.Finding{
			Tone:   ui.Warn,
			Icon:   "reports",
			Title:  title,
			Detail: "The view gpuyard." + loss.View + " has the causes.",
			Age:    show.Ago(loss.Latest, req.now),
			URL:    "/reports/coverage",
		})
	}
	return findings
}

// growthFindings are about GPUs whose memory is filling up, the soonest full first.
func growthFindings(req *pageRequest, growth []query.GrowthEntry) (findings []ui.Finding) {
	// The list is shared between requests, so a copy is sorted.
	soonestFirst := slices.SortedFunc(slices.Values(growth), func(a, b query.GrowthEntry) int {
		return cmp.Compare(a.SecondsUntilFull, b.SecondsUntilFull)
	})
	formatPerHour := func(bytesPerSecond float64) string { return show.Bytes(bytesPerSecond * time.Hour.Seconds()) }

	for _, entry := range soonestFirst {
		who := cmp.Or(orEmpty(entry.Workload), "Its memory")
		findings = append(findings, req.gpuFinding(entry.GPUID, ui.Finding{
			Tone:   ui.Warn,
			Icon:   "growth",
			Title:  "is running out of memory",
			Detail: fmt.Sprintf("%s grows by %s an hour.", who, show.Or(entry.BytesPerSecond, formatPerHour)),
			Age:    "full in " + show.Seconds(entry.SecondsUntilFull),
		}))
	}
	return findings
}

// idleFindings are about workloads that hold GPUs and are not using them.
func idleFindings(req *pageRequest, holders []query.IdleRow) (findings []ui.Finding) {
	for _, holder := range holders {
		if holder.IdleSince == nil || holder.Workload == nil || !isStillIdle(req, holder) {
			continue
		}

		idleFor := req.now.Sub(*holder.IdleSince)
		age := "for " + show.Span(idleFor)
		if idleFor > day-10*time.Minute { // The history goes back only a day, so the real start may be earlier.
			age = "all day"
		}

		detail := "On " + req.gpusCell(holder.GPUIDs).Text
		if holder.UserName != nil {
			detail += ". Its user is " + *holder.UserName
		}

		title := *holder.Workload + " holds " + show.Count(len(holder.GPUIDs), "idle GPU")
		findings = append(findings, ui.Finding{
			Tone:   ui.Warn,
			Icon:   "clock",
			Title:  req.markSimulated(title, holder.Simulated),
			Detail: detail + ".",
			Age:    age,
			URL:    req.link("/workload", "id", *holder.Workload),
		})
	}
	return findings
}

// isStillIdle checks a row from the database, which may be out of date, against the present state of its GPUs.
func isStillIdle(req *pageRequest, holder query.IdleRow) bool {
	for _, id := range holder.GPUIDs {
		gpu := req.gpus[id]
		if gpu != nil && gpu.State.Reporting() && holdsIdle(*holder.Workload, gpu) {
			return true
		}
	}
	return false
}

// holdsIdle reports whether a workload that the database lists as idle has this GPU at present, and is not using it.
func holdsIdle(workload string, gpu *live.GPU) bool {
	owner := findOwner(gpu, workload)
	if owner == nil {
		// A grant of gpuyard run that has no process shows only in the database.
		return strings.HasPrefix(workload, "run:")
	}
	if live.Rank(gpu.Utilization) < fleet.IdleBelowPercent {
		return true
	}

	// The GPU is busy, but that may be the work of another owner.
	return len(gpu.Owners) > 1 && live.Rank(owner.Utilization) < fleet.IdleBelowPercent
}

func drainFinding(req *pageRequest, gpu *live.GPU) ui.Finding {
	return req.gpuFinding(gpu.ID, ui.Finding{
		Tone:   ui.Quiet,
		Icon:   "silent",
		Title:  "is drained",
		Detail: "It takes no new work until gpuyard undrain. " + capitalize(gpu.Drain.Reason),
		Age:    show.Ago(time.UnixMicro(gpu.Drain.SinceUnixUS), req.now),
	})
}

// unmeasuredFinding is about a GPU that its producer cannot read.
func unmeasuredFinding(req *pageRequest, gpu *live.GPU) ui.Finding {
	finding := ui.Finding{
		Tone:   ui.Warn,
		Icon:   "silent",
		Title:  "is unmeasured",
		Detail: describeOutage(gpu),
		Age:    "now",
	}
	if gpu.Fault != nil {
		finding.Age = show.Ago(gpu.Fault.Time(), req.now)
	}
	return req.gpuFinding(gpu.ID, finding)
}

// describeOutage says why a GPU is unmeasured, and what follows from it.
func describeOutage(gpu *live.GPU) string {
	cause := "Run gpuyard doctor on its machine"
	if gpu.Fault != nil && gpu.Fault.Detail != "" {
		cause = capitalize(gpu.Fault.Detail)
	}
	return cause + ". It takes no new work until it is read again."
}
