package rows

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// holding is a row of gpuyard_store.holdings. An empty text is null.
type holding struct {
	Key int64
	// These make the key.
	Node, GPUID, ParentGPUID, Vendor, Workload, UserName, Program, GrantID, Source string
	DeviceIndex                                                                    *int64
	Simulated, Imported                                                            bool

	Controller                                  string
	Labels                                      string // an array's literal
	FirstSeenUS, LastSeenUS                     int64
	IntervalMS, PeakMemoryBytes, GrantPeakBytes *int64
}

type holdingSet struct {
	all   []holding
	byKey map[int64]int // a place in all
}

// Holdings returns the holdings that the batch's rows refer to, as NewDevices does devices. It ends the batch:
// add no more events before a Reset.
func (b *Batch) Holdings() [][]byte {
	if len(b.holdings.all) == 0 {
		return nil
	}
	all, w := b.holdings.all, b.beginArrays()
	slices.SortFunc(all, func(x, y holding) int { return cmp.Compare(x.Key, y.Key) })
	pgcopy.Ints(w, "key", all, func(h *holding) *int64 { return &h.Key })
	pgcopy.Texts(w, "node", all, func(h *holding) *string { return &h.Node })
	pgcopy.Texts(w, "gpu_id", all, func(h *holding) *string { return &h.GPUID })
	pgcopy.Texts(w, "parent_gpu_id", all, func(h *holding) *string { return orNull(&h.ParentGPUID) })
	pgcopy.Texts(w, "vendor", all, func(h *holding) *string { return orNull(&h.Vendor) })
	pgcopy.Ints(w, "device_index", all, func(h *holding) *int64 { return h.DeviceIndex })
	pgcopy.Texts(w, "workload", all, func(h *holding) *string { return orNull(&h.Workload) })
	pgcopy.Texts(w, "user_name", all, func(h *holding) *string { return orNull(&h.UserName) })
	pgcopy.Texts(w, "program", all, func(h *holding) *string { return orNull(&h.Program) })
	pgcopy.Texts(w, "grant_id", all, func(h *holding) *string { return orNull(&h.GrantID) })
	pgcopy.Texts(w, "source", all, func(h *holding) *string { return orNull(&h.Source) })
	pgcopy.Bools(w, "simulated", all, func(h *holding) *bool { return &h.Simulated })
	pgcopy.Bools(w, "imported", all, func(h *holding) *bool { return &h.Imported })
	pgcopy.Texts(w, "controller", all, func(h *holding) *string { return orNull(&h.Controller) })
	pgcopy.Texts(w, "labels", all, func(h *holding) *string { return orNull(&h.Labels) })
	pgcopy.Times(w, "first_seen", all, func(h *holding) *int64 { return &h.FirstSeenUS })
	pgcopy.Times(w, "last_seen", all, func(h *holding) *int64 { return &h.LastSeenUS })
	pgcopy.Ints(w, "interval_ms", all, func(h *holding) *int64 { return h.IntervalMS })
	pgcopy.Ints(w, "peak_memory_bytes", all, func(h *holding) *int64 { return h.PeakMemoryBytes })
	pgcopy.Ints(w, "grant_peak_bytes", all, func(h *holding) *int64 { return h.GrantPeakBytes })
	return w.Fields()
}

// hold merges one tick's holding into the batch's, and returns its key.
func (b *Batch) hold(h holding) int64 {
	h.Key = b.key.sum(h.DeviceIndex, h.Simulated, h.Imported, h.Node, h.GPUID, h.ParentGPUID,
		h.Vendor, h.Workload, h.UserName, h.Program, h.GrantID, h.Source)
	set := &b.holdings
	at, known := set.byKey[h.Key]
	if !known {
		if set.byKey == nil {
			set.byKey = map[int64]int{}
		}
		set.byKey[h.Key], set.all = len(set.all), append(set.all, h)
		return h.Key
	}
	held := &set.all[at]
	if h.LastSeenUS < held.LastSeenUS {
		h, *held = *held, h // h is now the later, whose description wins
	}
	h.FirstSeenUS = min(h.FirstSeenUS, held.FirstSeenUS)
	h.Controller, h.Labels = cmp.Or(h.Controller, held.Controller), cmp.Or(h.Labels, held.Labels)
	h.PeakMemoryBytes = greater(h.PeakMemoryBytes, held.PeakMemoryBytes)
	h.GrantPeakBytes = greater(h.GrantPeakBytes, held.GrantPeakBytes)
	*held = h
	return h.Key
}

func greater(x, y *int64) *int64 {
	if x == nil || y != nil && *y > *x {
		return y
	}
	return x
}
