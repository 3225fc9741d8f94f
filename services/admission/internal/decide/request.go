package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

// The limits of a request.
const (
	maxNameBytes   = 256
	maxReasonBytes = 512
	maxGPUCount    = 64
	maxStages      = 100       // producers in its schedule
	maxPriority    = 1_000_000 // above or below 0
)

// The limits of a lease.
const (
	ShortestLease = time.Second
	LongestLease  = 24 * time.Hour
)

// newClaim checks a request and fills in its defaults.
func (s *State) newClaim(r grants.Request, now time.Time) (*Claim, error) {
	id := grants.ID(r.RequestID)
	c := &Claim{
		Grant: grants.Grant{
			GrantID:     id,
			State:       grants.Queued,
			Node:        r.Node,
			GPUs:        []grants.GPU{},
			GPUCount:    cmp.Or(r.GPUCount, len(r.GPUIDs), 1),
			Bytes:       r.Bytes,
			Whole:       r.Whole,
			UserName:    r.UserName,
			Workload:    r.Workload,
			Name:        r.Name,
			Priority:    r.Priority,
			Model:       r.Model,
			Movable:     r.Movable,
			MigrationID: r.MigrationID,
			LeaseMS:     cmp.Or(r.LeaseMS, s.settings.Lease.Milliseconds()),
			AskedUnixUS: now.UnixMicro(),
			Schedule:    r.Schedule,
		},
		Holder:         id,
		NamedGPUs:      r.GPUIDs,
		AllowSimulated: r.AllowSimulated,
		TurnUnixUS:     now.UnixMicro(),
		lastHeard:      now,
	}

	if c.Workload == "" {
		c.Workload = "run:" + c.UserName + "/" + id
	}
	if c.Schedule != nil && c.Bytes == 0 {
		c.Bytes = c.Schedule.CompletePeakBytes
	}

	return c, errors.Join(
		checkRequired("request_id", r.RequestID),
		checkRequired("user_name", r.UserName),
		checkName("workload", r.Workload),
		checkName("name", r.Name),
		checkModel(r.Model),
		checkName("node", r.Node),
		checkName("migration_id", r.MigrationID),
		c.checkSizes(),
		c.checkNamedGPUs(),
		checkSchedule(c.Schedule, c.Bytes),
	)
}

// inheritFromMovingJob gives the reservation for a move the name, priority and model of the job that is to move.
func (s *State) inheritFromMovingJob(c *Claim) {
	n := s.nodes[c.Node]
	if c.MigrationID == "" || n == nil {
		return
	}

	for _, held := range n.Grants {
		if held.Workload == c.Workload {
			c.Name = cmp.Or(c.Name, held.Name)
			c.Priority = cmp.Or(c.Priority, held.Priority)
			c.Model = cmp.Or(c.Model, held.Model)
		}
	}
}

func (c *Claim) checkSizes() error {
	switch {
	case c.Bytes < 0 || c.Bytes > maxDeviceBytes || (c.Bytes == 0 && !c.Whole):
		return fmt.Errorf("bytes is %d: ask for 1 byte to %s on each GPU, or for whole GPUs", c.Bytes, size(maxDeviceBytes))
	case c.GPUCount < 1 || c.GPUCount > maxGPUCount:
		return fmt.Errorf("gpu_count is %d: ask for 1 to %d GPUs", c.GPUCount, maxGPUCount)
	case c.Priority < -maxPriority || c.Priority > maxPriority:
		return fmt.Errorf("priority is %d: give %d to %d", c.Priority, -maxPriority, maxPriority)
	case c.LeaseMS < ShortestLease.Milliseconds() || c.LeaseMS > LongestLease.Milliseconds():
		return fmt.Errorf("lease_ms is %d: a lease lasts from %v to %v", c.LeaseMS, ShortestLease, LongestLease)
	}
	return nil
}

// checkNamedGPUs checks the GPUs that a request names. If it names no node, this also sets c.Node to theirs.
func (c *Claim) checkNamedGPUs() error {
	named := len(c.NamedGPUs)
	if (named > 0 && named != c.GPUCount) || named > maxGPUCount {
		return fmt.Errorf("gpu_ids names %d GPUs and gpu_count is %d: make them agree, at %d or fewer",
			named, c.GPUCount, maxGPUCount)
	}

	for i, id := range c.NamedGPUs {
		if err := checkName("gpu_ids", id); err != nil {
			return err
		}

		nodeName, _, hasSlash := strings.Cut(id, "/")
		c.Node = cmp.Or(c.Node, nodeName)
		switch {
		case !hasSlash || nodeName == "":
			return fmt.Errorf("gpu_ids has %q: write a GPU as <node>/<UUID>", id)
		case !strings.HasPrefix(id, c.Node+"/"):
			return fmt.Errorf("gpu_ids has %q, which is not on node %q: a grant covers one node", id, c.Node)
		case slices.Contains(c.NamedGPUs[:i], id):
			return fmt.Errorf("gpu_ids names %q twice", id)
		}
	}
	return nil
}

// checkSchedule checks that a schedule, if there is one, is small enough to store, is sound and unbound,
// and peaks within a grant of so many bytes.
func checkSchedule(record *schedule.Record, bytes int64) error {
	if record == nil {
		return nil
	}

	if stages := len(record.ProducerOccurrences); stages > maxStages {
		return fmt.Errorf("the schedule has %d producers, and a grant takes at most %d: merge small stages", stages, maxStages)
	}
	if estimate := scheduleJSONSize(record); estimate > maxScheduleJSON {
		return fmt.Errorf("the schedule takes about %s as JSON, and a grant takes at most %s: shorten its ids and scopes",
			size(int64(estimate)), size(maxScheduleJSON))
	}

	projection, err := schedule.Verify(*record)
	switch {
	case err != nil:
		return fmt.Errorf("schedule: %w", err)
	case record.GrantID != nil:
		return fmt.Errorf("the schedule is bound to grant %q, and cannot change its grant or device: compose it again",
			*record.GrantID)
	case projection.PeakBytes() > bytes:
		return fmt.Errorf("the schedule peaks at %d bytes, above the %d of the grant: ask for the peak or more",
			projection.PeakBytes(), bytes)
	}
	return nil
}

// bindSchedule gives c a copy of a schedule that has passed checkSchedule, tied to c's grant and first GPU.
func (c *Claim) bindSchedule(unbound *schedule.Record) {
	if unbound == nil {
		return
	}

	first := c.GPUs[0]
	ordinal := first.VendorIndex
	if first.DeviceIndex != nil {
		ordinal = max(0, *first.DeviceIndex)
	}
	jobID := c.Workload[strings.LastIndex(c.Workload, "/")+1:]

	bound := *unbound
	bound.AttemptID = &jobID
	bound.DeviceOrdinal = &ordinal
	bound.GrantID = new(c.GrantID)
	bound.GrantBytes = new(c.Bytes)
	c.Schedule = &bound
}

func checkModel(model string) error {
	if model != "" && len(fleet.ModelWords(model)) == 0 {
		return fmt.Errorf("model is %.40q: give words of a GPU's name, such as \"a100 80gb\"", model)
	}
	return checkName("model", model)
}

// checkRequired is checkName for a value that cannot be empty.
func checkRequired(key, value string) error {
	if value == "" {
		return fmt.Errorf("%s is missing", key)
	}
	return checkName(key, value)
}

// checkName refuses a name or id that is too long to store, or unsafe to print.
func checkName(key, value string) error {
	switch {
	case len(value) > maxNameBytes:
		return fmt.Errorf("%s is %d bytes long, and the limit is %d", key, len(value), maxNameBytes)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("%s is %q: use UTF-8 text with no control characters", key, value)
	}
	return nil
}

// sanitize makes free text fit to store and print. It is not refused, as a release must not fail over its wording.
func sanitize(text string) string {
	text = text[:min(len(text), maxReasonBytes)]
	text = strings.ToValidUTF8(text, "")
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

func refusal(cause grants.Cause, format string, args ...any) grants.Decision {
	return grants.Decision{State: grants.Refused, Cause: cause, Reason: fmt.Sprintf(format, args...)}
}
