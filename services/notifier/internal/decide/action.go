package decide

import (
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

// The kinds by which a route chooses actions. They stand beside the kinds of finding.
const (
	KindQuarantine events.FindingKind = "quarantine"
	KindReclaim    events.FindingKind = "reclaim"
	KindEvacuation events.FindingKind = "evacuation"
	KindExecutor   events.FindingKind = "executor" // its failures and its limits
)

// KindFailed is the kind of a failed action's notice. That of any other is the action's own.
const KindFailed events.FindingKind = "failed"

// actionRule says how a kind of action is routed.
type actionRule struct {
	kind events.FindingKind
	// follows is the kind of finding that leads to it. A route that takes those takes the action too.
	follows events.FindingKind
	closing bool
	ofJob   bool // its job's owner and team may hear of it
}

var (
	actionRules = map[events.ActionKind]actionRule{
		events.ActionQuarantined: {kind: KindQuarantine, follows: events.FindingFault},
		events.ActionLifted:      {kind: KindQuarantine, follows: events.FindingFault, closing: true},
		events.ActionWarned:      {kind: KindReclaim, follows: events.FindingIdle, ofJob: true},
		events.ActionSpared:      {kind: KindReclaim, follows: events.FindingIdle, ofJob: true, closing: true},
		events.ActionReclaimed:   {kind: KindReclaim, follows: events.FindingIdle, ofJob: true},
		events.ActionEvacuated:   {kind: KindEvacuation, follows: events.FindingFault, ofJob: true},
		events.ActionLanded:      {kind: KindEvacuation, follows: events.FindingFault, ofJob: true, closing: true},
		events.ActionHalted:      {kind: KindExecutor, follows: events.FindingFault},
		events.ActionResumed:     {kind: KindExecutor, follows: events.FindingFault, closing: true},
	}
	failureRule = actionRule{kind: KindExecutor, follows: events.FindingFault}
)

// ActionNews returns what there is to tell of an action. There is nothing of a dry run, nor of what the planner empties.
func ActionNews(a *events.Action) (news News, told bool) {
	rule, told := actionRules[a.Kind]
	notice := Notice{
		FindingID: a.ID,
		Kind:      events.FindingKind(a.Kind),
		Action:    true,
		Simulated: a.Simulated,
		Time:      a.Time().UTC(),
		Node:      a.Node,
		Summary:   a.Reason,
		Detail:    optional.OrZero(a.Detail),
	}

	switch {
	case !told:
		return News{}, false
	case a.Outcome == events.OutcomeFailed:
		rule = failureRule
		notice = failureNotice(a, notice)
	case a.Outcome != events.OutcomeDone:
		return News{}, false
	case a.DueUnixUS != nil:
		notice.Due = time.UnixMicro(*a.DueUnixUS).UTC()
	}

	news = News{Kinds: []events.FindingKind{rule.kind, rule.follows}, Closing: rule.closing, Since: a.Time(), Notice: notice}
	if a.Workload != nil {
		news.Notice.Workloads = []string{*a.Workload}
		if rule.ofJob {
			news.Jobs = []Job{{Workload: *a.Workload, User: optional.OrZero(a.UserName), Scope: optional.OrZero(a.Account)}}
		}
	}
	return news, true
}

// failureNotice gives a day's failures of one thing one id, since an executor tries again and again.
func failureNotice(a *events.Action, notice Notice) Notice {
	day := notice.Time.Format(time.DateOnly)
	notice.FindingID = events.ContentID(a.Actor, string(a.Kind), a.Node, optional.OrZero(a.GPUID), optional.OrZero(a.Workload), day)
	notice.Kind = KindFailed
	notice.Summary = "It was to be " + string(a.Kind) + ", and was not: " + a.Reason
	return notice
}
