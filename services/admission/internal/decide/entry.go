package decide

import (
	"iter"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Entry is what the ledger stores for one node.
type Entry struct {
	// Measured tells a node that has fallen silent from one that never existed.
	Measured bool           `json:"measured,omitempty"`
	Grants   []*Claim       `json:"grants,omitempty"`
	Waiters  []*Claim       `json:"waiters,omitempty"`
	Endings  []Ending       `json:"endings,omitempty"`
	Drains   []grants.Drain `json:"drains,omitempty"`
	Lifts    []Lift         `json:"lifts,omitempty"`
	// Unpublished are stored with the change that they tell of, and stay until the stream has them.
	Unpublished []*events.Grant `json:"unpublished,omitempty"`
}

// Claim is a request that holds memory or waits for it.
type Claim struct {
	grants.Grant
	// Holder is the hash of the request id that renews and releases it.
	Holder string `json:"holder"`
	// Named are the GPUs that the request insists on.
	Named          []string `json:"named,omitempty"`
	AllowSimulated bool     `json:"allow_simulated,omitempty"`
	// TurnUnixUS orders waiters. It starts as the time of asking, and moves when the user is served.
	TurnUnixUS   int64 `json:"turn_unix_us,omitempty"`
	LapsedUnixUS int64 `json:"lapsed_unix_us,omitempty"`
	// ExceededBytes is the use that the last exceeded event reported.
	ExceededBytes int64 `json:"exceeded_bytes,omitempty"`

	heard time.Time // the last renewal, or the last time that a waiter asked
}

func (c *Claim) totalBytes() int64 { return c.Bytes * int64(c.GPUCount) }

func (c *Claim) holds(gpuID string) bool {
	return slices.ContainsFunc(c.GPUs, func(g grants.GPU) bool { return g.GPUID == gpuID })
}

// decision answers with a copy of the grant, which later changes leave alone.
func (c *Claim) decision() grants.Decision {
	return grants.Decision{State: c.State, Grant: new(c.Grant)}
}

// Ending remembers how a request ended, so that a late copy of it does not start it again.
type Ending struct {
	GrantID string       `json:"grant_id"`
	Cause   grants.Cause `json:"cause"`
	Held    bool         `json:"held,omitempty"`
	By      string       `json:"by,omitempty"`
	UnixUS  int64        `json:"unix_us"`
}

// final says whether asking again changes nothing. A request that only found no room may try again.
func (e Ending) final() bool {
	return e.Held || e.Cause == grants.Released || e.Cause == grants.Cancelled
}

func (e Ending) decision() grants.Decision {
	d := grants.Decision{State: grants.Refused, Cause: e.Cause, Reason: "grant " + e.GrantID + " has ended: " + string(e.Cause)}
	if e.Held {
		d.State = grants.Ended
	}
	if e.By != "" {
		d.Reason += " by " + e.By
	}
	return d
}

// Lift records the undrain of a faulty GPU, for as long as its measurements still carry that fault.
type Lift struct {
	GPUID  string `json:"gpu_id"`
	UnixUS int64  `json:"unix_us"`
}

// While a request passes from one entry to another it can be in both. The higher rank is the later state.
const (
	rankRetryable = iota + 1
	rankWaiting
	rankFinal
	rankHeld
)

// ids yields each grant id in the entry with its rank.
func (e *Entry) ids() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, c := range e.Grants {
			if !yield(c.GrantID, rankHeld) {
				return
			}
		}
		for _, c := range e.Waiters {
			if !yield(c.GrantID, rankWaiting) {
				return
			}
		}
		for _, end := range e.Endings {
			rank := rankRetryable
			if end.final() {
				rank = rankFinal
			}
			if !yield(end.GrantID, rank) {
				return
			}
		}
	}
}

func (e *Entry) rank(id string) int {
	for other, rank := range e.ids() {
		if other == id {
			return rank
		}
	}
	return 0
}

// find returns the grant or waiter with this id, or nil.
func (e *Entry) find(id string) *Claim {
	for _, claims := range [][]*Claim{e.Grants, e.Waiters} {
		if i := slices.IndexFunc(claims, func(c *Claim) bool { return c.GrantID == id }); i >= 0 {
			return claims[i]
		}
	}
	return nil
}

// forget removes every trace of a request but its events.
func (e *Entry) forget(id string) {
	same := func(c *Claim) bool { return c.GrantID == id }
	e.Grants = slices.DeleteFunc(e.Grants, same)
	e.Waiters = slices.DeleteFunc(e.Waiters, same)
	e.Endings = slices.DeleteFunc(e.Endings, func(end Ending) bool { return end.GrantID == id })
}

// lookup finds a request. It has a claim if it holds or waits, else an ending if that is remembered.
func (b *Book) lookup(id string) (*node, *Claim, *Ending) {
	n := b.homes[id]
	if n == nil {
		return nil, nil, nil
	}
	b.touch(n)
	if c := n.find(id); c != nil {
		return n, c, nil
	}
	return n, nil, new(n.Endings[slices.IndexFunc(n.Endings, func(e Ending) bool { return e.GrantID == id })])
}

// end takes c out of n's entry, remembers how it ended, and returns the event that says so.
func (b *Book) end(n *node, c *Claim, how Ending, reason string, now time.Time) (event *events.Grant) {
	how.GrantID, how.UnixUS, how.Held = c.GrantID, now.UnixMicro(), c.GrantedUnixUS != nil
	action := events.GrantRefused
	if how.Held {
		n.lastEnd = now
		if action = events.GrantReleased; how.Cause == grants.Expired {
			action = events.GrantExpired
		}
	}
	b.edit(n, func() {
		n.forget(c.GrantID)
		n.Endings = append(n.Endings[max(0, len(n.Endings)+1-maxEndings):], how)
		event = b.record(n, c, action, reason, now)
	})
	return event
}

// record adds an event about c to n's entry. It is called inside edit.
func (b *Book) record(n *node, c *Claim, action, reason string, now time.Time) *events.Grant {
	e := &events.Grant{
		Envelope: b.source.Next(events.TypeGrant, b.eventTime(now)), Action: action, Reason: reason,
		Node: c.Node, GrantID: c.GrantID, GPUIDs: append([]string{}, c.Named...), GPUCount: int64(c.GPUCount),
		GrantBytes: c.Bytes, Whole: c.Whole, Workload: c.Workload, UserName: c.UserName, Movable: c.Movable,
		GrantedUnixUS: c.GrantedUnixUS, PeakUsedBytes: c.PeakUsedBytes, Schedule: c.Schedule,
	}
	e.Simulated = c.Simulated || n.simulated()
	if c.MigrationID != "" {
		e.MigrationID = new(c.MigrationID)
	}
	if c.GrantedUnixUS != nil {
		e.GPUIDs, e.WaitMS = c.GPUIDs(), new(max(0, *c.GrantedUnixUS-c.AskedUnixUS)/1000)
	} else if action == events.GrantRefused {
		e.WaitMS = new(max(0, now.UnixMicro()-c.AskedUnixUS) / 1000)
	}
	n.Unpublished = append(n.Unpublished, e)
	return e
}

// eventTime gives each event a later time than the one before, so that time alone orders a grant's steps.
func (b *Book) eventTime(now time.Time) time.Time {
	b.lastEventUS = max(now.UnixMicro(), b.lastEventUS+1)
	return time.UnixMicro(b.lastEventUS)
}

// Awaits says whether the event with this id is still to be published.
func (e *Entry) Awaits(eventID string) bool {
	return slices.ContainsFunc(e.Unpublished, func(g *events.Grant) bool { return g.ID == eventID })
}
