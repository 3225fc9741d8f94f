package decide

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// Drain stops new grants on GPUs. Grants that they have stay.
func (b *Book) Drain(r grants.DrainRequest, now time.Time) grants.DrainResult {
	return b.onGPUs(r, now, func(n *node, gpuID string) {
		if n.drain(gpuID) != nil {
			return
		}
		b.edit(n, func() {
			n.Drains = append(n.Drains, grants.Drain{GPUID: gpuID, Node: n.name, UserName: r.UserName, Reason: tidy(r.Reason), SinceUnixUS: now.UnixMicro()})
			b.recordGPU(n, gpuID, events.GrantDrained, r, now)
		})
	})
}

// Undrain lets GPUs take grants again, after a drain or a fault.
func (b *Book) Undrain(r grants.DrainRequest, now time.Time) grants.DrainResult {
	return b.onGPUs(r, now, func(n *node, gpuID string) {
		g := n.gpu(gpuID)
		faulty := g != nil && (g.State == events.HealthFaulty || g.Fault != nil)
		if n.drain(gpuID) == nil && !faulty {
			return
		}
		l := Lift{GPUID: gpuID, UnixUS: now.UnixMicro()}
		b.edit(n, func() {
			n.Drains = slices.DeleteFunc(n.Drains, func(d grants.Drain) bool { return d.GPUID == gpuID })
			n.Lifts = append(slices.DeleteFunc(n.Lifts, func(old Lift) bool { return old.GPUID == gpuID }), l)
			b.recordGPU(n, gpuID, events.GrantUndrained, r, now)
		})
		b.lift(n, l, now)
	})
}

// lift tells the fleet of an undrain.
func (b *Book) lift(n *node, l Lift, now time.Time) {
	e := &events.Grant{Envelope: events.Envelope{TimeUnixUS: l.UnixUS}, Node: n.name, Action: events.GrantUndrained, GPUIDs: []string{l.GPUID}}
	if seen := b.fleet.Apply(e, now); seen != nil {
		n.seen = seen
		b.account(n)
	}
}

func (b *Book) recordGPU(n *node, gpuID, action string, r grants.DrainRequest, now time.Time) {
	b.record(n, &Claim{Grant: grants.Grant{Node: n.name, GPUCount: 1, UserName: r.UserName}, Named: []string{gpuID}}, action, tidy(r.Reason), now)
}

func (b *Book) onGPUs(r grants.DrainRequest, now time.Time, change func(*node, string)) (result grants.DrainResult) {
	n, ids, err := b.resolve(r.GPU)
	if err = errors.Join(required("user_name", r.UserName), err); err != nil {
		return grants.DrainResult{Refusal: err.Error()}
	}
	if n.backlogged() {
		return grants.DrainResult{Refusal: n.busy().Reason}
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
		if n.calls(g.GPU, name) || name == g.DeviceIdentifier || name == n.name && g.ParentGPUID == nil {
			ids = append(ids, g.GPUID)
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
