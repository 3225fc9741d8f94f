package decide

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// minIDPrefix is how many digits of a grant id a person must give.
const minIDPrefix = 6

// Release ends a grant for its holder, or takes a waiter out of the queue.
func (s *State) Release(r grants.Release, now time.Time) grants.Decision {
	holder := grants.ID(r.RequestID)
	id := cmp.Or(r.GrantID, holder)

	n, c, ending := s.lookup(id)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil:
		return unknownGrant(id)
	case c.Holder != holder:
		return notHolder(c)
	case n.backlogged():
		return n.busy()
	}

	reason := cmp.Or(sanitize(r.Reason), "released by its holder")
	if c.State == grants.Queued {
		// The event of a waiter who gives up also says what it was waiting for.
		shortage := s.explainShortage(c, s.simulateQueue(c, now), now)
		reason = cmp.Or(sanitize(r.Reason), "left the queue") + ": " + shortage.Reason
	}

	event := s.end(n, c, Ending{Cause: grants.Released}, reason, now)
	event.ExitCode = r.ExitCode
	return n.lastEnding().decision()
}

// Cancel ends a request by its grant id, or the beginning of that. Without force it ends only the user's own waiter.
func (s *State) Cancel(r grants.Cancel, force bool, now time.Time) grants.Decision {
	if err := checkRequired("user_name", r.UserName); err != nil {
		return refusal(grants.Invalid, "%v", err)
	}
	id, err := s.completeID(r.GrantID)
	if err != nil {
		return refusal(grants.Invalid, "%v", err)
	}

	n, c, ending := s.lookup(id)
	switch {
	case ending != nil:
		return ending.decision()
	case c == nil:
		return unknownGrant(id)
	case !force && c.UserName != r.UserName:
		return refusal(grants.NotHolder, "%s belongs to %s: an operator can cancel it with --force", id, c.UserName)
	case !force && c.State != grants.Queued:
		return refusal(grants.NotHolder, "%s is running: stop the job, or have an operator cancel it with --force", id)
	case n.backlogged():
		return n.busy()
	}

	s.end(n, c, Ending{Cause: grants.Cancelled, By: r.UserName}, "cancelled by "+r.UserName, now)
	return n.lastEnding().decision()
}

// completeID turns the beginning of a grant id into the whole. If no id begins so, it returns the prefix.
func (s *State) completeID(prefix string) (string, error) {
	if len(prefix) < minIDPrefix {
		return "", fmt.Errorf("grant id %q is too short: give %d digits or more", prefix, minIDPrefix)
	}
	if s.nodeOfGrant[prefix] != nil {
		return prefix, nil
	}

	found := ""
	for id := range s.nodeOfGrant {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		if found != "" {
			return "", fmt.Errorf("several grants begin with %q: give more digits", prefix)
		}
		found = id
	}
	return cmp.Or(found, prefix), nil
}
