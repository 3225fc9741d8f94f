package rows

import (
	"cmp"
	"slices"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// holding is a row of gpuyard_store.holdings: one owner's use of one GPU, through a program or an allocation.
// An empty text is null.
type holding struct {
	Key int64

	// These fields make the key.
	Node        string
	GPUID       string
	ParentGPUID string
	Vendor      string
	Workload    string
	UserName    string
	Program     string
	GrantID     string
	Source      string
	DeviceIndex *int64
	Simulated   bool
	Imported    bool

	// These fields change as measurements arrive.
	Controller      string
	Labels          string // the literal of an array
	FirstSeenUS     int64
	LastSeenUS      int64
	IntervalMS      *int64
	PeakMemoryBytes *int64
	GrantPeakBytes  *int64
}

// holdingSet holds each of a batch's holdings once.
type holdingSet struct {
	all   []holding
	byKey map[int64]int // indexes into all
}

// Holdings returns the holdings that the batch's rows refer to, in the form of NewDevices.
// Add no more events before a Reset.
func (b *Batch) Holdings() [][]byte {
	all := b.holdings.all
	if len(all) == 0 {
		return nil
	}
	slices.SortFunc(all, func(x, y holding) int { return cmp.Compare(x.Key, y.Key) })

	w := b.beginArrays()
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

// addHolding merges what one measurement shows of a holding into the batch, and returns the holding's key.
func (b *Batch) addHolding(h holding) int64 {
	h.Key = b.hasher.sum(h.DeviceIndex, h.Simulated, h.Imported, h.Node, h.GPUID, h.ParentGPUID,
		h.Vendor, h.Workload, h.UserName, h.Program, h.GrantID, h.Source)

	set := &b.holdings
	at, known := set.byKey[h.Key]
	if !known {
		if set.byKey == nil {
			set.byKey = map[int64]int{}
		}
		set.byKey[h.Key] = len(set.all)
		set.all = append(set.all, h)
		return h.Key
	}

	// Measurements can come out of order. The later one describes the holding, and the earlier fills its gaps.
	later := &h
	earlier := &set.all[at]
	if later.LastSeenUS < earlier.LastSeenUS {
		later, earlier = earlier, later
	}

	later.FirstSeenUS = min(later.FirstSeenUS, earlier.FirstSeenUS)
	later.Controller = cmp.Or(later.Controller, earlier.Controller)
	later.Labels = cmp.Or(later.Labels, earlier.Labels)
	later.PeakMemoryBytes = greater(later.PeakMemoryBytes, earlier.PeakMemoryBytes)
	later.GrantPeakBytes = greater(later.GrantPeakBytes, earlier.GrantPeakBytes)
	set.all[at] = *later
	return h.Key
}

// greater returns the greater of two amounts, or the one that is known.
func greater(x, y *int64) *int64 {
	if x == nil || (y != nil && *y > *x) {
		return y
	}
	return x
}
