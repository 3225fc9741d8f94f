package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Drain stops new grants on GPUs. Grants that they have stay.
func (b *Book) Drain(r grants.DrainRequest, now time.Time) grants.DrainResult {
	return b.onGPUs(r, now, func(n *node, gpuID string) {
		if old := n.drain(gpuID); old == nil || old.Fault {
			b.close(n, grants.Drain{GPUID: gpuID, UserName: r.UserName, Reason: tidy(r.Reason)}, now)
		}
	})
}

// Undrain lets GPUs take grants again, after a drain or a fault.
func (b *Book) Undrain(r grants.DrainRequest, now time.Time) grants.DrainResult {
	return b.onGPUs(r, now, func(n *node, gpuID string) {
		if n.drain(gpuID) == nil && (!n.faulty(gpuID) || n.masked(gpuID)) {
			return
		}
		b.edit(n, func() {
			n.Drains = slices.DeleteFunc(n.Drains, func(d grants.Drain) bool { return d.GPUID == gpuID })
			n.Lifts = slices.DeleteFunc(n.Lifts, func(l Lift) bool { return l.GPUID == gpuID })
			n.Lifts = append(n.Lifts, Lift{GPUID: gpuID, UnixUS: now.UnixMicro(), Masks: true})
			b.recordGPU(n, gpuID, events.GrantUndrained, r.UserName, tidy(r.Reason), now)
		})
	})
}

func (b *Book) close(n *node, d grants.Drain, now time.Time) {
	d.Node, d.SinceUnixUS = n.name, now.UnixMicro()
	b.edit(n, func() {
		n.Drains = append(slices.DeleteFunc(n.Drains, func(old grants.Drain) bool { return old.GPUID == d.GPUID }), d)
		b.recordGPU(n, d.GPUID, events.GrantDrained, d.UserName, d.Reason, now)
	})
}

func (b *Book) recordGPU(n *node, gpuID, action, user, reason string, now time.Time) {
	b.record(n, &Claim{Grant: grants.Grant{Node: n.name, GPUCount: 1, UserName: user}, Named: []string{gpuID}}, action, reason, now)
}

func (b *Book) onGPUs(r grants.DrainRequest, now time.Time, change func(*node, string)) (result grants.DrainResult) {
	n, ids, err := b.resolve(r.GPU)
	if err = errors.Join(required("user_name", r.UserName), err); err != nil {
		return grants.DrainResult{Refusal: err.Error()}
	}
	if why := n.full(&Claim{}, nil, 0, 1); why != "" {
		return grants.DrainResult{Refusal: why}
	}
	b.touch(n)
	for _, id := range ids {
		change(n, id)
		result.GPUs = append(result.GPUs, n.room(id, now))
	}
	return result
}

// resolve finds the GPUs that a person means.
func (b *Book) resolve(name string) (found *node, ids []string, err error) {
	for _, n := range b.sorted {
		matches := n.matching(name)
		if len(matches) > 0 && found != nil {
			return nil, nil, fmt.Errorf("both %s and %s have a GPU %q: write it as <node>/%s", found.name, n.name, name, name)
		}
		if len(matches) > 0 {
			found, ids = n, matches
		}
	}
	if found == nil {
		return nil, nil, fmt.Errorf("no GPU or node is called %.300q: write <node>/<UUID>, <node>/<index>, a UUID or a node, as gpuyard queue --free lists them", name)
	}
	return found, ids, nil
}

func (n *node) matching(name string) (ids []string) {
	for _, g := range n.gpus {
		d := g.device
		byIndex := d.DeviceIndex != nil && d.ParentGPUID == nil && name == n.name+"/"+strconv.FormatInt(*d.DeviceIndex, 10)
		if name == d.GPUID || name == d.DeviceIdentifier || byIndex || name == n.name && d.ParentGPUID == nil {
			ids = append(ids, d.GPUID)
		}
	}
	for _, d := range n.Drains { // a drained GPU may have been taken out, or its node switched off
		if (name == d.GPUID || name == n.name || n.name+"/"+name == d.GPUID) && !slices.Contains(ids, d.GPUID) {
			ids = append(ids, d.GPUID)
		}
	}
	return ids
}

func (e *Entry) drain(gpuID string) *grants.Drain {
	if i := slices.IndexFunc(e.Drains, func(d grants.Drain) bool { return d.GPUID == gpuID }); i >= 0 {
		return &e.Drains[i]
	}
	return nil
}

func (e *Entry) lift(gpuID string) *Lift {
	if i := slices.IndexFunc(e.Lifts, func(l Lift) bool { return l.GPUID == gpuID }); i >= 0 {
		return &e.Lifts[i]
	}
	return nil
}

func (e *Entry) masked(gpuID string) bool {
	l := e.lift(gpuID)
	return l != nil && l.Masks
}

func (n *node) faulty(gpuID string) bool {
	if n.measurement == nil {
		return false
	}
	d := n.device(gpuID)
	return d != nil && d.Health != nil && *d.Health == events.HealthFaulty
}

func describeDrain(d *grants.Drain) string {
	if d.Fault {
		return "faulty (" + d.Reason + ")"
	}
	return "drained by " + d.UserName + " (" + cmp.Or(d.Reason, "no reason given") + ")"
}
