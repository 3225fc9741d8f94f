package decide

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// maxProcessNameBytes is as long as the names that Linux keeps.
const maxProcessNameBytes = 15

func unknownGrant(id string) grants.Decision {
	return refusal(grants.Unknown, "the ledger has no grant %.40q: gpuyard queue lists those that it has", id)
}

func notHolder(c *Claim) grants.Decision {
	return refusal(grants.NotHolder, "grant %s is held by %s under another request id", c.GrantID, c.Workload)
}

// Renew restarts a lease, and so revives a lapsed grant. If the renewal carries the grant to resume,
// it also brings back one that has expired or is unknown, provided that there is room.
func (s *State) Renew(r grants.Renewal, now time.Time) grants.Decision {
	holder := grants.ID(r.RequestID)
	id := cmp.Or(r.GrantID, holder)

	n, c, ending := s.lookup(id)
	switch {
	case c == nil && r.Resume != nil && (ending == nil || ending.Cause == grants.Expired):
		return s.resume(r, id, now)
	case ending != nil:
		return ending.decision()
	case c == nil || c.State == grants.Queued:
		return unknownGrant(id)
	case c.Holder != holder:
		return notHolder(c)
	}

	c.lastHeard = now
	if c.State == grants.Lapsed {
		s.edit(n, func() {
			c.State = grants.Granted
			c.LapsedUnixUS = 0
			s.addEvent(n, c, events.GrantRenewed, "renewals have resumed", now)
		})
	}
	s.setKeptBy(n, c, r.KeptBy)

	d := c.decision()
	d.Warnings = n.warningsFor(c, now)
	return d
}

// setKeptBy stores the process that keeps a grant, or that there is none, if that has changed.
func (s *State) setKeptBy(n *node, c *Claim, process *grants.Process) {
	if process != nil {
		name := process.Name[:min(len(process.Name), maxProcessNameBytes)]
		process = &grants.Process{PID: process.PID, Name: sanitize(name)}
	}

	if !reflect.DeepEqual(process, c.KeptBy) {
		s.edit(n, func() { c.KeptBy = process })
	}
}

// warningsFor says what c's user should know: that the job exceeds its grant, or that work must leave one of its GPUs.
// A warning keeps its wording for as long as it holds, so that a caller can show it once.
func (n *node) warningsFor(c *Claim, now time.Time) (warnings []string) {
	if c.ExceededBytes > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the job exceeds its grant: it has used %s, and was granted %s; other jobs may run out of memory, so ask for more next time",
			size(c.ExceededBytes), size(c.Bytes)))
	}

	for _, granted := range c.GPUs {
		g := n.findGPU(granted.GPUID)
		if g == nil {
			continue
		}
		if why := g.Judge(now).WhyLeave(); why != "" {
			warnings = append(warnings, fmt.Sprintf("the job's GPU %s is %s", g.GPUID, sanitize(why)))
		}
	}
	return warnings
}

// resume grants a running job's GPUs to it again, without going through the queue.
func (s *State) resume(r grants.Renewal, id string, now time.Time) grants.Decision {
	old := r.Resume
	c, err := s.newClaim(grants.Request{
		RequestID:      r.RequestID,
		UserName:       old.UserName,
		Workload:       old.Workload,
		Name:           old.Name,
		Priority:       old.Priority,
		Model:          old.Model,
		Node:           old.Node,
		GPUIDs:         old.GPUIDs(),
		Bytes:          old.Bytes,
		Whole:          old.Whole,
		Movable:        old.Movable,
		AllowSimulated: old.Simulated,
		LeaseMS:        old.LeaseMS,
		MigrationID:    old.MigrationID,
	}, now)
	validID := len(id) == len(c.GrantID) && checkName("grant_id", id) == nil
	if err != nil || len(old.GPUs) == 0 || !validID {
		err = cmp.Or(err, errors.New("its id or its GPUs are missing"))
		return refusal(grants.Invalid, "resume must be the grant as it was given: %v", err)
	}

	n := s.nodes[c.Node]
	if n == nil || !n.fresh(now) || n.checkGrantLimits(c, old.Schedule) != nil {
		return refusal(grants.NoRoom, "%s cannot take the grant back now", describeNode(c.Node))
	}

	// An adopted grant keeps the id of its reservation, which is not the hash of the job's request id.
	c.GrantID = id
	c.Adopted = old.Adopted
	c.GPUs = nil
	for _, gpuID := range c.NamedGPUs {
		g := n.findGPU(gpuID)
		if g == nil || !n.canResume(c, g) {
			return refusal(grants.NoRoom, "%s no longer has %s free", gpuID, size(c.Bytes))
		}
		c.GPUs = append(c.GPUs, n.address(g.GPU))
	}

	c.State = grants.Granted
	c.Simulated = n.simulated()
	c.GrantedUnixUS = new(now.UnixMicro())
	c.rebindSchedule(old)
	n.setBaselines(c, true)
	s.addGrant(n, c, "a running job resumed its expired grant", now)
	return c.decision()
}

// canResume reports whether a GPU can take c back. What c's own processes hold there counts as free.
func (n *node) canResume(c *Claim, g *gpu) bool {
	if !g.open() || !n.eligible(c, g.GPU) {
		return false
	}
	for _, other := range n.grantsOn(g.GPUID) {
		if c.Whole || other.Whole || g.Exclusive() {
			return false
		}
	}

	isOwn := underGrant(c.GrantID)
	isAnothers := func(p *events.Process) bool { return !isOwn(p) }
	switch {
	case g.Exclusive():
		return !slices.ContainsFunc(g.Processes, isAnothers) && g.capacity >= c.Bytes
	case g.SharedMemory && c.Whole:
		return usedBy(g.GPU, isAnothers) <= fleet.IdleBytes // Its size is what the host happened to leave.
	}
	return g.free+n.ownUse(c, g.GPU) >= c.Bytes
}

// rebindSchedule gives c the schedule of the grant that it resumes. One that does not pass the checks is left out.
func (c *Claim) rebindSchedule(old *grants.Grant) {
	if old.Schedule == nil {
		return
	}

	unbound := *old.Schedule
	unbound.AttemptID = nil
	unbound.DeviceOrdinal = nil
	unbound.GrantID = nil
	unbound.GrantBytes = nil
	if checkSchedule(&unbound, c.Bytes) == nil {
		c.bindSchedule(&unbound)
	}
}

// Adopt hands a move's reservation to the job that moves. The first job to ask gets it.
func (s *State) Adopt(r grants.Adoption, now time.Time) grants.Decision {
	if err := checkRequired("request_id", r.RequestID); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}

	holder := grants.ID(r.RequestID)
	n, c, ending := s.lookup(r.GrantID)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil || c.State == grants.Queued:
		return unknownGrant(r.GrantID)
	case c.Adopted && c.Holder == holder:
		return c.decision()
	case c.Adopted || c.MigrationID == "":
		return notHolder(c)
	}

	if err := checkSchedule(r.Schedule, c.Bytes); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	if refused := n.checkEntrySize(c, r.Schedule); refused != nil {
		return *refused
	}

	s.edit(n, func() {
		c.State = grants.Granted
		c.Holder = holder
		c.Adopted = true
		c.LapsedUnixUS = 0
		c.LeaseMS = s.settings.Lease.Milliseconds()
		c.lastHeard = now
		c.bindSchedule(r.Schedule)
		s.addEvent(n, c, events.GrantAdopted, "the job took over the reservation for its move", now)
	})
	return c.decision()
}
