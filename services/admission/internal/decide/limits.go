package decide

import (
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// A weight estimates, from above, the bytes that something takes as JSON. Together these limits
// keep an entry within one NATS message of 1 MiB.
const (
	maxGrantsPerNode  = 256
	maxWaitersPerNode = 500
	maxScheduleWeight = 64 << 10
	maxClaimsWeight   = 640 << 10
	maxEventsWeight   = 192 << 10
)

// Busy is the cause of a refusal that only asks for patience. The service turns it into an error that callers retry.
const Busy grants.Cause = "busy"

// backlogged says that n's events must be published before it takes more.
func (n *node) backlogged() bool {
	weight := 0
	for _, e := range n.Unpublished {
		weight += 600 + textWeight(e.Reason, e.Workload, e.UserName, e.Node) + textWeight(e.GPUIDs...) + scheduleWeight(e.Schedule)
	}
	return weight > maxEventsWeight
}

func (n *node) busy() grants.Decision {
	return refusal(Busy, "%s has %d events that the stream has not taken yet", where(n.name), len(n.Unpublished))
}

// admits refuses one more claim that n's entry has no room for, given how many of its kind it has and may have.
func (n *node) admits(c *Claim, r *schedule.Record, have, limit int) *grants.Decision {
	weight := n.claimsWeight()
	if old := n.find(c.GrantID); old != nil {
		weight -= old.weight() + scheduleWeight(old.Schedule)
	}
	weight += c.weight() + scheduleWeight(r)
	switch {
	case have >= limit:
		return new(refusal(grants.OverLimit, "%s already has %d such requests, which is the limit: try again when some have ended", where(n.name), have))
	case weight > maxClaimsWeight:
		return new(refusal(grants.OverLimit, "the requests for %s fill its ledger entry: try again when some have ended", where(n.name)))
	case n.backlogged():
		return new(n.busy())
	}
	return nil
}

func (n *node) claimsWeight() (weight int) {
	for _, claims := range [][]*Claim{n.Grants, n.Waiters} {
		for _, c := range claims {
			weight += c.weight() + scheduleWeight(c.Schedule)
		}
	}
	return weight
}

// weight counts a waiter's GPUs before it has them, so that a waiter can always be granted.
func (c *Claim) weight() int {
	return 500 + textWeight(c.UserName, c.Workload, c.MigrationID, c.Node) + textWeight(c.Named...) + c.GPUCount*(200+textWeight(c.Node))
}

func scheduleWeight(r *schedule.Record) (weight int) {
	if r == nil {
		return 0
	}
	for _, o := range r.ProducerOccurrences {
		weight += 180 + textWeight(o.OccurrenceID, o.ExecutionScopeFingerprint)
	}
	return weight + 1024 + textWeight(r.ConsumerScopeFingerprint)
}

// textWeight allows six bytes for each one that JSON may escape.
func textWeight(texts ...string) (weight int) {
	for _, text := range texts {
		for i := range len(text) {
			switch weight++; text[i] {
			case '"', '\\', '<', '>', '&', 0xe2: // 0xe2 begins U+2028 and U+2029
				weight += 5
			}
		}
	}
	return weight
}
