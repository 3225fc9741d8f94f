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

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

const (
	maxNameBytes   = 256
	maxReasonBytes = 512
	maxGPUCount    = 64
	maxStages      = 100
)

// The limits of a lease.
const (
	ShortestLease = time.Second
	LongestLease  = 24 * time.Hour
)

// newClaim checks a request and fills in its defaults.
func (b *Book) newClaim(r grants.Request, now time.Time) (*Claim, error) {
	id := grants.ID(r.RequestID)
	c := &Claim{
		Grant: grants.Grant{
			GrantID: id, State: grants.Queued, Node: r.Node, GPUs: []grants.GPU{}, GPUCount: cmp.Or(r.GPUCount, len(r.GPUIDs), 1),
			Bytes: r.Bytes, Whole: r.Whole, UserName: r.UserName, Workload: r.Workload, Movable: r.Movable,
			MigrationID: r.MigrationID, LeaseMS: cmp.Or(r.LeaseMS, b.settings.Lease.Milliseconds()),
			AskedUnixUS: now.UnixMicro(), Schedule: r.Schedule,
		},
		Holder: id, Named: r.GPUIDs, AllowSimulated: r.AllowSimulated, TurnUnixUS: now.UnixMicro(), heard: now,
	}
	if c.Workload == "" {
		c.Workload = "run:" + c.UserName + "/" + id
	}
	if c.Schedule != nil && c.Bytes == 0 {
		c.Bytes = c.Schedule.CompletePeakBytes
	}
	return c, errors.Join(
		required("request_id", r.RequestID), required("user_name", r.UserName), checkText("workload", r.Workload, maxNameBytes),
		checkText("node", r.Node, maxNameBytes), checkText("migration_id", r.MigrationID, maxNameBytes),
		c.checkSizes(), c.checkNamed(), checkSchedule(c.Schedule, c.Bytes),
	)
}

func (c *Claim) checkSizes() error {
	switch {
	case c.Bytes < 0 || c.Bytes > maxDeviceBytes || c.Bytes == 0 && !c.Whole:
		return fmt.Errorf("bytes is %d: ask for 1 byte to %s on each GPU, or for whole GPUs", c.Bytes, size(maxDeviceBytes))
	case c.GPUCount < 1 || c.GPUCount > maxGPUCount:
		return fmt.Errorf("gpu_count is %d: ask for 1 to %d GPUs", c.GPUCount, maxGPUCount)
	case c.LeaseMS < ShortestLease.Milliseconds() || c.LeaseMS > LongestLease.Milliseconds():
		return fmt.Errorf("lease_ms is %d: a lease lasts from %v to %v", c.LeaseMS, ShortestLease, LongestLease)
	}
	return nil
}

// checkNamed also takes the node from the named GPUs.
func (c *Claim) checkNamed() error {
	if len(c.Named) > 0 && len(c.Named) != c.GPUCount || len(c.Named) > maxGPUCount {
		return fmt.Errorf("gpu_ids names %d GPUs and gpu_count is %d: make them agree, at %d or fewer", len(c.Named), c.GPUCount, maxGPUCount)
	}
	for i, id := range c.Named {
		if err := checkText("gpu_ids", id, maxNameBytes); err != nil {
			return err
		}
		name, _, ok := strings.Cut(id, "/")
		c.Node = cmp.Or(c.Node, name)
		switch {
		case !ok || name == "":
			return fmt.Errorf("gpu_ids has %q: write a GPU as <node>/<UUID>", id)
		case !strings.HasPrefix(id, c.Node+"/"):
			return fmt.Errorf("gpu_ids has %q, which is not on node %q: a grant covers one node", id, c.Node)
		case slices.Contains(c.Named[:i], id):
			return fmt.Errorf("gpu_ids names %q twice", id)
		}
	}
	return nil
}

func checkSchedule(r *schedule.Record, bytes int64) error {
	if r == nil {
		return nil
	}
	if n := len(r.ProducerOccurrences); n > maxStages {
		return fmt.Errorf("the schedule has %d producers, and a grant takes at most %d: merge small stages", n, maxStages)
	}
	if weight := scheduleWeight(r); weight > maxScheduleWeight {
		return fmt.Errorf("the schedule takes about %s as JSON, and a grant takes at most %s: shorten its ids and scopes", size(int64(weight)), size(maxScheduleWeight))
	}
	p, err := schedule.Verify(*r)
	switch {
	case err != nil:
		return fmt.Errorf("schedule: %w", err)
	case r.GrantID != nil:
		return fmt.Errorf("the schedule is bound to grant %q, and cannot change its grant or device: compose it again", *r.GrantID)
	case p.PeakBytes() > bytes:
		return fmt.Errorf("the schedule peaks at %d bytes, above the %d of the grant: ask for the peak or more", p.PeakBytes(), bytes)
	}
	return nil
}

// bind ties c's schedule, which has passed checkSchedule, to its grant and first GPU.
func (c *Claim) bind(unbound *schedule.Record) {
	if unbound == nil {
		return
	}
	first, r := c.GPUs[0], *unbound
	ordinal := first.VendorIndex
	if first.DeviceIndex != nil {
		ordinal = max(0, *first.DeviceIndex)
	}
	attempt := c.Workload[strings.LastIndex(c.Workload, "/")+1:]
	r.AttemptID, r.DeviceOrdinal, r.GrantID, r.GrantBytes = &attempt, &ordinal, new(c.GrantID), new(c.Bytes)
	c.Schedule = &r
}

func required(key, s string) error {
	if s == "" {
		return fmt.Errorf("%s is missing", key)
	}
	return checkText(key, s, maxNameBytes)
}

func checkText(key, s string, limit int) error {
	switch {
	case len(s) > limit:
		return fmt.Errorf("%s is %d bytes long, and the limit is %d", key, len(s), limit)
	case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
		return fmt.Errorf("%s is %q: use UTF-8 text with no control characters", key, s)
	}
	return nil
}

// tidy makes a free-text reason fit to store. A release must not fail over its wording.
func tidy(reason string) string {
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
	return strings.Join(strings.FieldsFunc(reason, unicode.IsControl), " ")
}

func refusal(cause grants.Cause, format string, args ...any) grants.Decision {
	return grants.Decision{State: grants.Refused, Cause: cause, Reason: fmt.Sprintf(format, args...)}
}
