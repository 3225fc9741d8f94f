package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const (
	maxOffers   = 200
	maxName     = 256
	maxDetail   = 1024
	defaultRows = 50
	maxRows     = 1000
	replyBudget = 700 << 10
)

func (l *leader) serve(ctx context.Context) (stop func(), err error) {
	stopList, err1 := bus.Serve(ctx, l.Bus, moveapi.CallList, l.list)
	stopClaim, err2 := bus.Serve(ctx, l.Bus, moveapi.CallClaim, l.claim)
	stopReport, err3 := bus.Serve(ctx, l.Bus, moveapi.CallReport, l.report)
	stopPlan, err4 := bus.Serve(ctx, l.Bus, moveapi.CallPlan, l.show)
	stop = func() {
		for _, stop := range []func(){stopList, stopClaim, stopReport, stopPlan} {
			if stop != nil {
				stop()
			}
		}
	}
	if err = errors.Join(err1, err2, err3, err4); err != nil {
		stop()
	}
	return stop, err
}

func (l *leader) list(_ context.Context, filter moveapi.Filter) (moveapi.Listing, error) {
	listing := moveapi.Listing{Moves: []moveapi.Move{}, RetryMS: min(l.ClaimTimeout/10, 2*time.Second).Milliseconds()}
	for _, move := range *l.offers.Load() {
		if filter.Matches(move.Node, move.Workload) && len(listing.Moves) < maxOffers {
			listing.Moves = append(listing.Moves, move)
		}
	}
	return listing, nil
}

func (l *leader) claim(ctx context.Context, c moveapi.Claim) (moveapi.Move, error) {
	if c.Token == "" || c.Executor == "" || len(c.Token) > maxName || len(c.Executor) > maxName {
		return moveapi.Move{}, &bus.Error{Code: bus.CodeInvalid, Message: fmt.Sprintf("give an executor's name and a random token, of 1 to %d bytes each", maxName)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	r, found := l.store.Get(c.ID)
	switch m := &r.Migration; {
	case !found || m.Step == "":
		return l.gone("the planner knows no move %.64q", c.ID)
	case m.Step == events.StepStarted && r.Token == c.Token:
		return r.Offer(), l.store.Put(ctx, r) // the write shows that this planner still leads
	case m.Advice:
		return l.gone("it is advice only: start the planner with --execute")
	case m.Step == events.StepStarted:
		return l.gone("%s has claimed it", *m.Executor)
	case m.Step != events.StepProposed:
		return l.gone("it has ended as %s", m.Step)
	}
	if why := l.overdue(&r, now, l.view.window()); why != "" {
		return l.gone("%s", why)
	}
	r.Token, r.Started, r.Migration.Executor = c.Token, now, &c.Executor
	return r.Offer(), l.step(ctx, r, events.StepStarted, "", now)
}

// report takes a late one too, after the move has expired: the record should say where the workload is.
func (l *leader) report(ctx context.Context, report moveapi.Report) (moveapi.Move, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, found := l.store.Get(report.ID)
	switch step := r.Migration.Step; {
	case !found || r.Token == "" || r.Token != report.Token:
		return l.gone("no move %.64q was claimed with this token", report.ID)
	case step != events.StepStarted && step != events.StepExpired && r.Moved() != report.Done:
		return l.gone("it was already reported otherwise")
	case step != events.StepStarted && step != events.StepExpired:
		return r.Offer(), nil
	}
	step := events.StepFailed
	if report.Done {
		step = events.StepDone
	}
	r.Ended = time.Now()
	r.Migration.MeasuredCostSeconds = new(max(r.Ended.Sub(r.Started).Seconds(), 0))
	detail := strings.ToValidUTF8(report.Detail[:min(len(report.Detail), maxDetail)], "")
	return r.Offer(), l.step(ctx, r, step, detail, r.Ended)
}

// gone is a final refusal, unless this planner's store may be out of date.
func (l *leader) gone(format string, args ...any) (moveapi.Move, error) {
	if err := l.store.Err(); err != nil {
		return moveapi.Move{}, err
	}
	return moveapi.Move{}, &bus.Error{Code: moveapi.CodeGone, Message: fmt.Sprintf(format, args...)}
}

// show plans a round without acting on it.
func (l *leader) show(ctx context.Context, q moveapi.Question) (moveapi.Plan, error) {
	if q.Limit < 0 || q.Limit > maxRows {
		return moveapi.Plan{}, &bus.Error{Code: bus.CodeInvalid, Message: fmt.Sprintf("limit is %d: give 1 to %d", q.Limit, maxRows)}
	}
	a := answer{Question: q, Plan: moveapi.Plan{Policy: string(l.Settings.Policy), Execute: l.Execute, Rows: []moveapi.Row{}}}
	listing, err := l.listGrants(ctx)
	if err != nil {
		a.Note = "admission does not answer, so grants and drains are unknown and no move can be reserved"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	moving := map[string]bool{}
	for r := range l.store.All {
		if m := r.Migration; r.Open() {
			moving[m.Workload] = true
			a.add(m.Node, moveapi.Row{
				Verdict: string(m.Step), Workload: m.Workload, GPUID: m.FromGPUID, ToGPUID: &m.ToGPUID, MigrationID: &m.MigrationID,
				LoadPercent: m.WorkloadBeforePercent, GainPercent: m.PredictedGainPercent, Simulated: m.Simulated, Reason: m.Reason,
			})
		}
	}
	a.addPlan(l.plan(listing, true), moving)
	return a.Plan, nil
}

// answer gathers the rows that a question asks for, as far as one reply holds them.
type answer struct {
	moveapi.Question
	moveapi.Plan
	stays, bytes int
}

func (a *answer) addPlan(plan decide.Plan, moving map[string]bool) {
	a.GPUs = plan.GPUs
	for _, m := range plan.Moves {
		a.add(m.FromNode, moveapi.Row{
			Verdict: moveapi.VerdictMove, Workload: m.Workload, GPUID: m.From, ToGPUID: &m.To,
			GainPercent: percent(m.Gain), Simulated: m.Simulated, Reason: m.Reason,
		})
	}
	for _, s := range plan.Stays {
		if !moving[s.Workload] {
			a.add(s.Node, moveapi.Row{
				Verdict: moveapi.VerdictStay, Workload: s.Workload, GPUID: s.GPU,
				LoadPercent: percent(s.Load), GPULoadPercent: percent(s.GPULoad), Simulated: s.Simulated, Reason: s.Why,
			})
		}
	}
}

func (a *answer) add(node string, row moveapi.Row) {
	if !a.Matches(node, row.Workload) {
		return
	}
	if row.Verdict == moveapi.VerdictStay {
		a.stays++
	}
	a.bytes += 300 + len(row.Workload) + 2*len(row.GPUID) + len(row.Reason)
	if a.stays > cmp.Or(a.Limit, defaultRows) || a.bytes > replyBudget {
		a.Omitted++
	} else {
		a.Rows = append(a.Rows, row)
	}
}
