package decide

import (
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// Together these limits keep an entry within one NATS message of 1 MiB.
// The sizes are upper estimates of the bytes that things take as JSON.
const (
	maxGrantsPerNode  = 256
	maxWaitersPerNode = 500

	maxScheduleJSON = 64 << 10  // one schedule
	maxClaimsJSON   = 640 << 10 // an entry's grants and waiters, with their schedules
	maxEventsJSON   = 192 << 10 // an entry's unpublished events
)

// What each thing takes as JSON, apart from its text of variable length.
const (
	eventBaseJSON      = 600
	claimBaseJSON      = 500
	gpuBaseJSON        = 200 // one GPU of a claim
	keptByJSON         = 150 // the process that a renewal may add to a grant, with its name
	scheduleBaseJSON   = 1024
	occurrenceBaseJSON = 180 // one stage of a schedule
)

// Busy is the cause of a refusal that only means "try again". The service turns it into an error that callers retry.
const Busy grants.Cause = "busy"

// backlogged reports whether n's events must be published before its entry takes more.
func (n *node) backlogged() bool {
	total := 0
	for _, e := range n.Unpublished {
		total += eventBaseJSON
		total += textJSONSize(e.Reason, e.Workload, e.Name, e.UserName, e.Node)
		total += textJSONSize(e.GPUIDs...)
		total += scheduleJSONSize(e.Schedule)
	}
	return total > maxEventsJSON
}

// busy is the answer of a backlogged node.
func (n *node) busy() grants.Decision {
	return refusal(Busy, "%s has %d events that the stream has not taken yet", describeNode(n.name), len(n.Unpublished))
}

// checkGrantLimits returns a refusal if n's entry cannot take c as a grant with this schedule, and otherwise nil.
func (n *node) checkGrantLimits(c *Claim, record *schedule.Record) *grants.Decision {
	if len(n.Grants) >= maxGrantsPerNode {
		return n.tooMany(len(n.Grants))
	}
	return n.checkEntrySize(c, record)
}

// checkWaiterLimits returns a refusal if n's entry cannot take c as a waiter, and otherwise nil.
func (n *node) checkWaiterLimits(c *Claim) *grants.Decision {
	if len(n.Waiters) >= maxWaitersPerNode {
		return n.tooMany(len(n.Waiters))
	}
	return n.checkEntrySize(c, c.Schedule)
}

func (n *node) tooMany(count int) *grants.Decision {
	return new(refusal(grants.OverLimit,
		"%s already has %d such requests, which is the limit: try again when some have ended",
		describeNode(n.name), count))
}

// checkEntrySize returns a refusal if n's entry has no room for c with this schedule, or for its event.
// If the entry already has the request, c takes its place.
func (n *node) checkEntrySize(c *Claim, record *schedule.Record) *grants.Decision {
	total := n.claimsJSONSize() + c.jsonSize() + scheduleJSONSize(record)
	if old := n.findClaim(c.GrantID); old != nil {
		total -= old.jsonSize() + scheduleJSONSize(old.Schedule)
	}

	switch {
	case total > maxClaimsJSON:
		return new(refusal(grants.OverLimit,
			"the requests for %s fill its ledger entry: try again when some have ended", describeNode(n.name)))
	case n.backlogged():
		return new(n.busy())
	}
	return nil
}

func (n *node) claimsJSONSize() int {
	total := 0
	for _, claims := range [][]*Claim{n.Grants, n.Waiters} {
		for _, c := range claims {
			total += c.jsonSize() + scheduleJSONSize(c.Schedule)
		}
	}
	return total
}

// jsonSize leaves out the schedule. It counts a waiter's GPUs before it has them, so that there is room to grant it.
func (c *Claim) jsonSize() int {
	text := textJSONSize(c.UserName, c.Workload, c.Name, c.Model, c.MigrationID, c.Node) + textJSONSize(c.NamedGPUs...)
	gpus := c.GPUCount * (gpuBaseJSON + textJSONSize(c.Node))
	if c.State != grants.Queued {
		text += keptByJSON
	}
	return claimBaseJSON + text + gpus
}

func scheduleJSONSize(record *schedule.Record) int {
	if record == nil {
		return 0
	}

	total := scheduleBaseJSON + textJSONSize(record.ConsumerScopeFingerprint)
	for _, o := range record.ProducerOccurrences {
		total += occurrenceBaseJSON + textJSONSize(o.OccurrenceID, o.ExecutionScopeFingerprint)
	}
	return total
}

// textJSONSize counts each byte that JSON may escape as the longest escape.
func textJSONSize(texts ...string) int {
	const escaped = len(`\u0000`)

	total := 0
	for _, text := range texts {
		for i := range len(text) {
			switch text[i] {
			case '"', '\\', '<', '>', '&', 0xe2: // 0xe2 begins U+2028 and U+2029
				total += escaped
			default:
				total++
			}
		}
	}
	return total
}
