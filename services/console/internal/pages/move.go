package pages

import (
	"time"

	"github.com/gpuyard/gpuyard/internal/explain"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

// moveMargin is the time that a move's charts show before its first step and after its last.
const moveMargin = 30 * time.Minute

// movePage shows one move: what was predicted and measured, why it was made, and the load on its two GPUs.
func (s *site) movePage(req *pageRequest) error {
	req.placeUnder("Migrations", "/migrations")
	steps, err := s.DB.MigrationSteps(req.ctx, req.param("id"))
	if err != nil {
		return err
	}
	if len(steps) == 0 {
		return notFound("move", unknownIDHint)
	}

	// The steps come oldest first, and the last has the move's present state.
	move := steps[len(steps)-1]
	sourceID := show.Text(move.FromGPUID)
	to := req.targetCell(optional.OrZero(move.ToGPUID), move.ToGPUIDs, move.ToNode, move.Scheduler)
	req.page.Title = "Move " + live.Clip(move.MigrationID, shortIDLength)
	req.page.Lede = show.Text(move.Workload) + ", from " + req.gpuName(sourceID) + " to " + to.Text
	req.page.Badges = []ui.Badge{stateBadge(moveState(move.Step, move.Advice))}
	req.setDataset(move.Simulated)

	req.timeRange = timeRange{
		from: steps[0].Time.Add(-moveMargin).In(req.now.Location()),
		to:   move.Time.Add(moveMargin),
	}
	if req.timeRange.to.After(req.now) {
		req.timeRange.to = laterOf(req.now, move.Time)
		req.refreshEvery(liveInterval)
	}

	explanation := req.prose("Why, and what came of it", explain.Migration(steps))
	if move.Scheduler == nil {
		req.page.Add(moveStats(move)) // An evacuation that a scheduler places predicts nothing.
	}
	req.page.Add(ui.Grid{explanation, moveFacts(req, move, to)})

	source, err := s.moveEndChart(req, "Source", sourceID, move.Simulated)
	if err != nil {
		return err
	}
	if move.ToGPUID == nil {
		req.page.Add(ui.Grid{source})
		return nil
	}

	target, err := s.moveEndChart(req, "Target", *move.ToGPUID, move.Simulated)
	if err != nil {
		return err
	}
	req.page.Add(ui.Grid{source, target})
	return nil
}

// moveEndChart draws the utilisation of the GPU at one end of a move.
func (s *site) moveEndChart(req *pageRequest, end, gpuID string, simulated bool) (ui.Chart, error) {
	plot, _, err := s.readPast(req, subject{gpu: gpuID}, simulated)
	if err != nil {
		return ui.Chart{}, err
	}
	return plot.withoutFaultMarks().utilization(end + ": " + req.gpuName(gpuID)), nil
}

func moveStats(move query.MigrationStep) ui.Stats {
	return ui.Stats{
		{
			Label: "Predicted gain",
			Value: show.Or(move.PredictedGainPercent, show.Percent),
			Note:  "of one GPU",
		},
		{
			Label: "Measured gain",
			Value: show.Or(move.MeasuredGainPercent, show.Percent),
			Note:  "of one GPU",
		},
		{
			Label: "Predicted pause",
			Value: show.Or(move.PredictedCostSeconds, show.Seconds),
			Note:  "for " + show.Or(move.MemoryBytes, show.Bytes),
		},
		{
			Label: "Measured pause",
			Value: show.Or(move.MeasuredCostSeconds, show.Seconds),
			Note:  "from claim to report",
		},
	}
}

func moveFacts(req *pageRequest, move query.MigrationStep, to ui.Cell) ui.Facts {
	items := []ui.Fact{
		fact("Id", ui.Cell{Text: move.MigrationID, Mono: true}),
		fact("Workload", req.workloadCell(optional.OrZero(move.Workload))),
		fact("From", req.gpuCell(optional.OrZero(move.FromGPUID))),
		fact("To", to),
	}
	if move.ToWorkload != nil {
		items = append(items, fact("Replaced by", req.workloadCell(*move.ToWorkload)))
	}

	items = append(items, fact("Cause", optionalCell(move.Cause)), fact("Executor", optionalCell(move.Executor)))
	if move.Scheduler != nil {
		items = append(items, fact("Placed by", optionalCell(move.Scheduler)))
	} else {
		items = append(items, fact("Policy", optionalCell(move.Policy)), fact("Target's grant", req.idCell("/grant", optional.OrZero(move.GrantID))))
	}
	return ui.Facts{Title: "About", Items: items}
}
