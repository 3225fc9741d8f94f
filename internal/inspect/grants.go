package inspect

import (
	"maps"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxGrants bounds the grants that are remembered. Further ones are not counted.
	maxGrants = 200_000
	// endMemory is how long the end of a grant keeps an older event or listing from bringing it back.
	endMemory = 10 * time.Minute
)

// grant is memory that admission has reserved for a job.
type grant struct {
	id        string
	node      string
	gpuIDs    []string
	workload  string
	name      *string
	user      *string
	bytes     int64 // on each GPU
	whole     bool
	simulated bool
	grantedUS int64
	// timeUS is that of the last event or listing that told of it.
	timeUS int64

	excess excess
}

// grantTable holds the grants that have not ended.
type grantTable struct {
	byID    map[string]*grant
	byGPU   map[string][]*grant
	endedUS map[string]int64 // by id
}

func newGrantTable() grantTable {
	return grantTable{
		byID:    map[string]*grant{},
		byGPU:   map[string][]*grant{},
		endedUS: map[string]int64{},
	}
}

func (t *grantTable) apply(e *events.Grant, arrived time.Time) {
	switch e.Action {
	case events.GrantReleased, events.GrantExpired:
		if gr := t.byID[e.GrantID]; gr != nil && gr.grantedUS <= e.TimeUnixUS {
			t.remove(gr)
		}
		if arrived.Sub(e.Time()) < endMemory && len(t.endedUS) < maxGrants && isName(e.GrantID) {
			t.endedUS[e.GrantID] = max(t.endedUS[e.GrantID], e.TimeUnixUS)
		}

	case events.GrantGranted, events.GrantAdopted, events.GrantExceeded, events.GrantLapsed, events.GrantRenewed:
		gr := t.put(grant{
			id:        e.GrantID,
			node:      e.Node,
			gpuIDs:    e.GPUIDs,
			workload:  e.Workload,
			name:      text(&e.Name),
			user:      text(&e.UserName),
			bytes:     e.GrantBytes,
			whole:     e.Whole,
			simulated: e.Simulated,
			grantedUS: optional.OrZero(e.GrantedUnixUS),
			timeUS:    e.TimeUnixUS,
		})
		if gr != nil && e.Action == events.GrantExceeded {
			gr.noteExceeded(e)
		}
	}
}

// ApplyListing takes in what admission listed when it was asked at a time. That makes up for any event that was lost.
func (in *Inspector) ApplyListing(listing grants.Listing, asked time.Time) {
	in.fleet.ApplyListing(listing, asked)

	// Admission's clock is not ours, so an event from about that time has the last word.
	settledUS := asked.Add(-fleet.MaxSkew).UnixMicro()
	for _, listed := range listing.Grants {
		in.grants.put(grant{
			id:        listed.GrantID,
			node:      listed.Node,
			gpuIDs:    listed.GPUIDs(),
			workload:  listed.Workload,
			name:      text(&listed.Name),
			user:      text(&listed.UserName),
			bytes:     listed.Bytes,
			whole:     listed.Whole,
			simulated: listed.Simulated,
			grantedUS: optional.OrZero(listed.GrantedUnixUS),
			timeUS:    settledUS,
		})
	}

	for _, gr := range in.grants.byID {
		if gr.timeUS < settledUS {
			in.grants.remove(gr)
			in.grants.endedUS[gr.id] = settledUS
		}
	}
}

// put adds or updates a grant, unless something later is known of it. It returns the grant, or nil if there is none.
func (t *grantTable) put(told grant) *grant {
	isBad := func(id string) bool { return !isName(id) }
	valid := isName(told.id) && isName(told.workload) && isName(told.node) &&
		len(told.gpuIDs) > 0 && len(told.gpuIDs) <= maxDevices && !slices.ContainsFunc(told.gpuIDs, isBad)
	if !valid || told.timeUS <= t.endedUS[told.id] {
		return nil
	}

	if known := t.byID[told.id]; known != nil {
		if told.timeUS < known.timeUS {
			return known
		}
		told.excess = known.excess
		t.remove(known)
	}
	if len(t.byID) >= maxGrants {
		return nil
	}

	t.byID[told.id] = &told
	for _, id := range told.gpuIDs {
		t.byGPU[id] = append(t.byGPU[id], &told)
	}
	return &told
}

func (t *grantTable) remove(gr *grant) {
	delete(t.byID, gr.id)
	for _, id := range gr.gpuIDs {
		t.byGPU[id] = slices.DeleteFunc(t.byGPU[id], func(other *grant) bool { return other == gr })
		if len(t.byGPU[id]) == 0 {
			delete(t.byGPU, id)
		}
	}
}

// find returns a workload's grant on a GPU, or nil.
func (t *grantTable) find(gpuID, workload string) *grant {
	for _, gr := range t.byGPU[gpuID] {
		if gr.workload == workload {
			return gr
		}
	}
	return nil
}

func (t *grantTable) forgetEnded(now time.Time) {
	oldestUS := now.Add(-endMemory).UnixMicro()
	maps.DeleteFunc(t.endedUS, func(_ string, timeUS int64) bool { return timeUS < oldestUS })
}
