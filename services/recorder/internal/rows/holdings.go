package rows

import (
	"cmp"
	"slices"
	"time"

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

	holdingState
}

// holdingState is the part of a holding that changes as measurements arrive.
type holdingState struct {
	Controller      string
	Labels          string // the literal of an array
	FirstSeenUS     int64
	LastSeenUS      int64
	IntervalMS      *int64
	PeakMemoryBytes *int64
	GrantPeakBytes  *int64
}

// storedHolding is what a recorder last wrote of a holding.
type storedHolding struct {
	holdingState
	renewAt time.Time
}

// Writing every holding in every batch would take most of PostgreSQL's time. So one is written when it has news, and
// otherwise only often enough to keep it open. The views find an open holding's last sample in the blocks.
const (
	renewEvery = 4 * time.Minute
	// openFor is how long a holding stays open after it was written.
	openFor = 3 * renewEvery
)

// renewAfter is from one to two times renewEvery, so that a fleet's holdings are not all due at once.
func renewAfter(key int64) time.Duration {
	return renewEvery + time.Duration(uint64(key)%uint64(renewEvery))
}

// holdingSet holds each of a batch's holdings once.
type holdingSet struct {
	all   []holding
	byKey map[int64]int // indexes into all
	news  []holding     // those that must be written
}

// findNews chooses the holdings that must be written.
func (b *Batch) findNews(now time.Time) {
	set := &b.holdings

	// This notes how far each holding has come whether or not it is written, so that a late event is known as late.
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	for _, h := range set.all {
		stored, known := b.memory.holdings[h.Key]
		if known {
			h.holdingState = merge(stored.holdingState, h.holdingState)
		}

		if !known || now.After(stored.renewAt) || !stored.differsOnlyInTime(&h.holdingState) {
			set.news = append(set.news, h)
		} else {
			stored.LastSeenUS = h.LastSeenUS
			b.memory.holdings[h.Key] = stored
		}
	}
}

func (s *holdingState) differsOnlyInTime(merged *holdingState) bool {
	// merge keeps the pointer to a peak that has not risen.
	return s.FirstSeenUS == merged.FirstSeenUS && s.Controller == merged.Controller && s.Labels == merged.Labels &&
		s.PeakMemoryBytes == merged.PeakMemoryBytes && s.GrantPeakBytes == merged.GrantPeakBytes
}

// Holdings returns those of the batch's holdings that must be written, in the form of NewDevices.
func (b *Batch) Holdings(now time.Time) [][]byte {
	b.findNews(now)
	all := b.holdings.news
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
	w.Int("open_for", openFor.Microseconds())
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

	set.all[at].holdingState = merge(set.all[at].holdingState, h.holdingState)
	return h.Key
}

// merge adds to what is known of a holding. Measurements can come out of order: the later one describes the holding,
// and the earlier fills its gaps.
func merge(known, added holdingState) holdingState {
	later, earlier := added, known
	if later.LastSeenUS < earlier.LastSeenUS {
		later, earlier = earlier, later
	}

	later.FirstSeenUS = min(later.FirstSeenUS, earlier.FirstSeenUS)
	later.Controller = cmp.Or(later.Controller, earlier.Controller)
	later.Labels = cmp.Or(later.Labels, earlier.Labels)
	later.PeakMemoryBytes = greater(known.PeakMemoryBytes, added.PeakMemoryBytes)
	later.GrantPeakBytes = greater(known.GrantPeakBytes, added.GrantPeakBytes)
	return later
}

// greater returns the greater of two amounts, or the one that is known. Of equal ones it returns the first.
func greater(x, y *int64) *int64 {
	if x == nil || (y != nil && *y > *x) {
		return y
	}
	return x
}
