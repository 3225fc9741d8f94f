package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxReports bounds the jobs whose names and ends are remembered, and maxEnds the nodes on which one has ended.
	maxReports = 200_000
	maxEnds    = 1024
)

// jobKey keeps a simulated workload apart from a real one of the same name.
type jobKey struct {
	workload  string
	simulated bool
}

func jobKeyOf(f *events.Finding) jobKey { return jobKey{optional.OrZero(f.Workload), f.Simulated} }

// job is a workload that holds GPUs, on however many nodes.
type job struct {
	jobKey
	user     *string
	holdings []*holding

	gang            *gang
	controllerKnown bool
	// did is what its GPUs did together in the gang's last round.
	did activity
	// loneHang is the run of rounds in which it hung while most of its gang computed.
	loneHang spell
}

func (in *Inspector) jobOf(key jobKey, timeUS int64) *job {
	j := in.jobs[key]
	if j == nil {
		j = &job{jobKey: key}
		j.gang = &gang{jobs: []*job{j}, roundStartUS: timeUS}
		in.jobs[key] = j
	}
	return j
}

// jobReport is what job events have said of a workload.
type jobReport struct {
	name   *string
	user   *string
	timeUS int64
	// endsUS has the time of its end on each node, and under "" that of the whole job.
	endsUS map[string]int64
}

func (in *Inspector) applyJob(e *events.Job, arrived time.Time) {
	key := jobKey{e.Workload, e.Simulated}
	ended := e.State != nil && e.State.IsEnd()
	if ended && arrived.Sub(e.Time()) > maxLookback && in.jobs[key] == nil {
		delete(in.reports, key)
		return
	}

	report := in.reports[key]
	if report == nil {
		if len(in.reports) >= maxReports || !isName(e.Workload) {
			return
		}
		report = &jobReport{}
		in.reports[key] = report
	}
	report.name = cmp.Or(text(e.Name), report.name)
	report.user = cmp.Or(text(e.UserName), report.user)
	report.timeUS = max(report.timeUS, e.TimeUnixUS)

	switch {
	case ended:
		report.noteEnd(e)
		in.endJob(key, e)
	case e.State != nil && report.endsUS[e.Node] < e.TimeUnixUS:
		delete(report.endsUS, e.Node)
	}
}

func (r *jobReport) noteEnd(e *events.Job) {
	if r.endsUS == nil {
		r.endsUS = map[string]int64{}
	}
	if len(r.endsUS) < maxEnds && len(e.Node) <= maxNameBytes {
		r.endsUS[e.Node] = max(r.endsUS[e.Node], e.TimeUnixUS)
	}
}

// endJob takes a job off its GPUs, even those that are no longer measured, unless a later sample has shown it.
func (in *Inspector) endJob(key jobKey, e *events.Job) {
	j := in.jobs[key]
	if j == nil {
		return
	}

	for _, h := range slices.Clone(j.holdings) {
		if (e.Node == "" || e.Node == h.gpu.Node.Name) && h.seenUS <= e.TimeUnixUS {
			in.dropHoldings(h.gpu, func(other *holding) bool { return other == h })
		}
	}
}

// endedAfter reports whether the job, or its part on a node, has ended since a time.
func (r *jobReport) endedAfter(timeUS int64, node string) bool {
	return r != nil && max(r.endsUS[""], r.endsUS[node]) > timeUS
}

func (in *Inspector) forgetReports(now time.Time) {
	maps.DeleteFunc(in.reports, func(key jobKey, r *jobReport) bool {
		age := now.Sub(time.UnixMicro(r.timeUS))
		return in.jobs[key] == nil && (age > forgetAfter || (len(r.endsUS) > 0 && age > maxLookback))
	})
}

// describe says all that is known of who a workload is.
func (in *Inspector) describe(key jobKey, user *string) events.AffectedWorkload {
	w := events.AffectedWorkload{Workload: key.workload, UserName: user}
	if scope := scopeOf(key.workload); scope != "" {
		w.Scope = &scope
	}

	if report := in.reports[key]; report != nil {
		w.Name = report.name
		w.UserName = cmp.Or(report.user, user)
	}
	if j := in.jobs[key]; j != nil {
		w.UserName = cmp.Or(w.UserName, j.user)
		w.Name = cmp.Or(w.Name, j.grantName())
	}
	return w
}

func (j *job) grantName() *string {
	for _, h := range j.holdings {
		if h.grant != nil {
			return h.grant.name
		}
	}
	return nil
}

// scopeOf takes the scope out of <kind>:<scope>/<name>.
func scopeOf(workload string) string {
	_, rest, _ := strings.Cut(workload, ":")
	scope, _, _ := strings.Cut(rest, "/")
	return scope
}

// aboutJob begins a finding about a workload on some GPUs.
func aboutJob(kind events.FindingKind, owner events.AffectedWorkload, gpus []*gpu) *events.Finding {
	f := &events.Finding{Kind: kind, Node: gpus[0].Node.Name, GPUIDs: idsOf(gpus)}
	f.Simulated = gpus[0].simulated()
	setOwner(f, owner)
	return f
}

func setOwner(f *events.Finding, owner events.AffectedWorkload) {
	f.Workload = &owner.Workload
	f.Name = owner.Name
	f.UserName = owner.UserName
	f.Scope = owner.Scope
}
