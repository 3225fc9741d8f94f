package pages

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	// storyTime bounds the reading of a story, so that the rest of its page has time left.
	storyTime = pageTimeout / 2
	// storyRefresh is the least time between updates of a job's page, whose story reads the job's whole life.
	storyRefresh = 30 * time.Second
)

// workloadPage shows one job: its story, its findings, each of its GPUs apart, and its grants.
func (s *site) workloadPage(req *pageRequest) error {
	req.placeUnder("Jobs", "/jobs")
	id := req.param("id")
	if id == "" {
		return notFound("workload", "Pick one from Jobs.")
	}
	jobs, err := s.DB.JobsNamed(req.ctx, id)
	if err != nil {
		return err
	}

	inv := s.inventory(req)
	req.gpus = inv.byID()
	held := filter(inv.gpus, func(gpu *live.GPU) bool { return gpu.State.Reporting() && findOwner(gpu, id) != nil })
	if len(jobs) == 0 {
		return unrecordedWorkloadPage(req, id, held)
	}

	jobs, simulated := chooseRows(req, jobs, func(job query.JobEntry) bool { return job.Simulated })
	job := jobs[0]
	if err := req.beginJob(job); err != nil {
		return err
	}
	inv.warnOfStream(req)
	return s.addJob(req, job, filter(held, func(gpu *live.GPU) bool { return gpu.Simulated == simulated }))
}

// unrecordedWorkloadPage shows a workload that is so new that the database does not have it yet.
func unrecordedWorkloadPage(req *pageRequest, id string, held []*live.GPU) error {
	if len(held) == 0 {
		return notFound("workload", "It has not been seen on a GPU. Search for a part of its name.")
	}

	req.page.Title = id
	req.setDataset(held[0].Simulated)
	req.refreshEvery(liveInterval)
	req.page.Add(
		ui.Notice{Tone: ui.Quiet, Text: "The recorder has not stored this job yet. Its story follows once it has."},
		heldGPUsTable(req, id, held),
	)
	return nil
}

// beginJob names the page, and fits its range to the job's life.
func (req *pageRequest) beginJob(job query.JobEntry) error {
	req.suggestLife(job.Since, job.Ended)
	if err := req.begin("Jobs", cmp.Or(optional.OrZero(job.Name), job.Workload), ""); err != nil {
		return err
	}

	if req.page.Title != job.Workload {
		req.page.Lede = job.Workload
	}
	req.page.Badges = slices.Insert(req.page.Badges, 0, stateBadge(job.State))
	if interval := req.timeRange.refreshInterval(); interval > 0 {
		req.refreshEvery(max(interval, storyRefresh))
	}
	return nil
}

// addJob adds the body of a job's page. If a read fails, what came before it is still shown.
func (s *site) addJob(req *pageRequest, job query.JobEntry, held []*live.GPU) error {
	about := subject{workload: job.Workload}
	story, err := s.addStory(req, job)
	if err != nil {
		return err
	}
	if err := s.addOwnFindings(req, about, job.Simulated); err != nil {
		return err
	}
	if err := s.addOwnActions(req, about, job.Simulated); err != nil {
		return err
	}

	if len(story.GPUs) > 0 {
		req.page.Add(jobGPUsTable(req, story.GPUs, story.Findings))
	}
	if job.Started != nil {
		if err := s.addJobPast(req, job, story.Findings); err != nil {
			return err
		}
	}
	if len(held) > 0 {
		req.page.Add(heldGPUsTable(req, job.Workload, held))
	}

	grants, err := s.DB.ListGrants(req.ctx, about.listing(req, job.Simulated, pageRows))
	if len(grants) > 0 {
		req.page.Add(grantsTable(req, grants))
	}
	return err
}

// addStory adds what `gpuyard explain` tells, and the job's facts. The story is empty if it is too much to read here.
func (s *site) addStory(req *pageRequest, job query.JobEntry) (*explain.Story, error) {
	entries, err := s.DB.ListWorkload(req.ctx, job.Workload)
	if err != nil {
		return nil, err
	}
	facts := jobFacts(req, job, filter(entries, func(entry query.WorkloadEntry) bool { return entry.Simulated == job.Simulated }))

	ctx, cancel := context.WithTimeout(req.ctx, storyTime)
	defer cancel()
	match := query.WorkloadMatch{Workload: job.Workload, Simulated: job.Simulated, LastSeen: job.Since}
	told, err := explain.Workload(ctx, s.DB, match, req.now)

	switch {
	case err == nil:
		req.page.Add(storyStats(req, job, told.Story), ui.Grid{req.prose(storyTitle(req), told.Story.Brief()), facts})
		if blamed := told.Story.HardwareToBlame; blamed != nil && *blamed {
			req.page.Badges = slices.Insert(req.page.Badges, 1, ui.Badge{Text: "Hardware to blame", Tone: ui.Bad})
		}
		return told.Story, nil
	case errors.Is(err, explain.ErrTooManyGPUs):
		req.page.Add(ui.Notice{Tone: ui.Quiet, Text: err.Error()}, facts)
		return &explain.Story{}, nil
	case ctx.Err() != nil && req.ctx.Err() == nil:
		const text = "Its story takes too long for this page. Use gpuyard explain, which waits longer."
		req.page.Add(ui.Notice{Tone: ui.Warn, Text: text}, facts)
		return &explain.Story{}, nil
	}
	return nil, err
}

// storyTitle warns a reader in another zone that the story's times are not those of the rest of the page.
func storyTitle(req *pageRequest) string {
	if _, offset := req.now.Zone(); offset != 0 {
		return "Its story, with times in UTC"
	}
	return "Its story"
}

// storyStats cover the job's whole life, whatever the page's range.
func storyStats(req *pageRequest, job query.JobEntry, story *explain.Story) ui.Stats {
	ranFor := ui.Stat{Label: "Ran for", Value: req.runTime(job), Note: "it never had a GPU"}
	if job.Started != nil {
		ranFor.Note = "from " + req.formatTime(*job.Started)
	}
	cost := ui.Stat{Label: "Cost", Value: show.Or(story.Cost, show.Money), Note: "of what it held"}
	if story.Cost == nil && story.AllocatedGPUHours != nil {
		cost.Note = "set prices with gpuyard db price"
	}

	var peakMemory *int64
	for _, gpu := range story.GPUs {
		if gpu.PeakMemoryBytes != nil && (peakMemory == nil || *gpu.PeakMemoryBytes > *peakMemory) {
			peakMemory = gpu.PeakMemoryBytes
		}
	}
	memory := ui.Stat{Label: "Peak memory", Value: show.Or(peakMemory, show.Bytes), Note: "on one GPU"}
	if story.AskedBytes != nil {
		memory.Note = "of " + show.Or(story.AskedBytes, show.Bytes) + " asked for"
	}

	return ui.Stats{
		ranFor,
		{
			Label: "GPU-hours held",
			Value: show.Or(story.AllocatedGPUHours, show.Number),
			Note:  "on " + show.Count(len(job.GPUIDs), "GPU"),
		},
		{
			Label: "GPU-hours used",
			Value: show.Or(story.UsedGPUHours, show.Number),
			Note:  formatShare(story.UsedGPUHours, story.AllocatedGPUHours) + " of what it held",
		},
		memory,
		cost,
	}
}

// jobFacts leaves out what the job does not have. measured is empty if no process of it was seen.
func jobFacts(req *pageRequest, job query.JobEntry, measured []query.WorkloadEntry) ui.Facts {
	items := []ui.Fact{
		fact("State", jobStateCell(job)),
		fact("Reason", optionalCell(job.Reason)),
		fact("User", req.userCell(job.UserName)),
		fact("Team", req.teamCell(job.Team)),
		fact("Scope", optionalCell(job.Scope)),
		fact("Submitted", req.optionalTimeCell(job.Submitted)),
		fact("Started", req.optionalTimeCell(job.Started)),
		fact("Ended", req.optionalTimeCell(job.Ended)),
		fact("Nodes", nodesCell(req, job.Nodes)),
	}
	for _, entry := range measured {
		items = append(items,
			fact("Controller", optionalCell(entry.Controller)),
			fact("Programs", listCell(entry.Programs)),
			fact("Labels", listCell(entry.Labels)),
		)
	}

	return ui.Facts{Title: "About", Items: filter(items, func(item ui.Fact) bool { return item.Text != show.Dash })}
}

// nodesCell links to the first node, and counts the others.
func nodesCell(req *pageRequest, nodes []string) ui.Cell {
	if len(nodes) == 0 {
		return textCell(show.Dash)
	}
	return andOthers(req.nodeCell(nodes[0]), len(nodes)-1)
}

// addJobPast adds the charts of each GPU, those of the job as a whole, and its faults and moves.
func (s *site) addJobPast(req *pageRequest, job query.JobEntry, findings []explain.Finding) error {
	plot, timeline, err := s.readPast(req, subject{workload: job.Workload}, job.Simulated)
	if err != nil {
		return err
	}

	lines := gpuLines{
		ids:       job.GPUIDs,
		since:     *job.Started,
		until:     cmp.Or(job.Ended, &req.now).Add(time.Microsecond), // It may have ended with its last sample.
		simulated: job.Simulated,
		marks:     plot.base.Marks,
	}
	for _, finding := range findings {
		if isAboutOneGPU(finding) {
			lines.singledOut = append(lines.singledOut, finding.GPUIDs...)
		}
	}
	if err := s.addGPULines(req, lines); err != nil {
		return err
	}

	req.page.Add(ui.Grid{plot.allocation("GPUs used and allocated"), plot.memory("Asked for, or capacity")})
	req.page.Add(timelineTable(req, timeline))
	return nil
}

// isAboutOneGPU reports whether a finding sets a GPU apart from the others of its job.
func isAboutOneGPU(finding explain.Finding) bool {
	return finding.Kind == events.FindingStraggler || finding.Kind == events.FindingFault || finding.Kind == events.FindingLeak
}
