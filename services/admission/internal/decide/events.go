package decide

import (
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// addEvent adds an event about c to n's entry. Call it inside edit, so that it is stored with the change.
func (s *State) addEvent(n *node, c *Claim, action, reason string, now time.Time) *events.Grant {
	e := &events.Grant{
		Envelope:      s.source.Next(events.TypeGrant, s.nextEventTime(now)),
		Action:        action,
		Reason:        reason,
		Node:          c.Node,
		GrantID:       c.GrantID,
		GPUIDs:        append([]string{}, c.NamedGPUs...),
		GPUCount:      int64(c.GPUCount),
		GrantBytes:    c.Bytes,
		Whole:         c.Whole,
		Workload:      c.Workload,
		Name:          c.Name,
		Priority:      c.Priority,
		UserName:      c.UserName,
		Movable:       c.Movable,
		GrantedUnixUS: c.GrantedUnixUS,
		PeakUsedBytes: c.PeakUsedBytes,
		Schedule:      c.Schedule,
	}
	e.Simulated = c.Simulated || n.simulated()
	if c.MigrationID != "" {
		e.MigrationID = new(c.MigrationID)
	}

	// The wait is known once the request has been granted or refused.
	if c.GrantedUnixUS != nil {
		e.GPUIDs = c.GPUIDs()
		e.WaitMS = new(c.waitedMS(*c.GrantedUnixUS))
	} else if action == events.GrantRefused {
		e.WaitMS = new(c.waitedMS(now.UnixMicro()))
	}

	n.Unpublished = append(n.Unpublished, e)
	return e
}

func (c *Claim) waitedMS(untilUS int64) int64 { return max(0, untilUS-c.AskedUnixUS) / 1000 }

// nextEventTime gives each event a later time than the one before, so that time alone orders a grant's steps.
func (s *State) nextEventTime(now time.Time) time.Time {
	s.lastEventUS = max(now.UnixMicro(), s.lastEventUS+1)
	return time.UnixMicro(s.lastEventUS)
}

// HasUnpublished reports whether the event with this id is still to be published.
func (e *Entry) HasUnpublished(eventID string) bool {
	return slices.ContainsFunc(e.Unpublished, func(g *events.Grant) bool { return g.ID == eventID })
}

// Published drops events from a node's entry, once the stream has them.
func (s *State) Published(name string, eventIDs []string) {
	n := s.findOrAddNode(name)
	n.Unpublished = slices.DeleteFunc(n.Unpublished, func(e *events.Grant) bool { return slices.Contains(eventIDs, e.ID) })
	n.version++
}
