package rows

import (
	"sync"
	"time"
)

// maxRemembered bounds each kind of thing that a Memory holds. Forgetting one costs only a needless insert.
const maxRemembered = 1 << 19

// Memory is what one recorder's batches know the database to have: devices, layouts and holdings. It learns only from
// batches that have committed. The zero value is empty, and it is safe for concurrent use.
type Memory struct {
	mu       sync.RWMutex
	epoch    int // counts the times that it has forgotten everything
	devices  map[int64]struct{}
	layouts  map[int64]struct{}
	holdings map[int64]storedHolding
}

// Forget empties the memory, and outdates every batch that has relied on it.
func (m *Memory) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()

	m.epoch++
	m.devices = nil
	m.layouts = nil
	m.holdings = nil
}

func (m *Memory) currentEpoch() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.epoch
}

func (m *Memory) hasDevice(key int64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, stored := m.devices[key]
	return stored
}

func (m *Memory) hasLayout(key int64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, stored := m.layouts[key]
	return stored
}

// Outdated reports whether the memory has forgotten since the batch began, so that the batch may lack what it refers to.
func (b *Batch) Outdated() bool { return b.epoch != b.memory.currentEpoch() }

// Stored says that the batch has committed, so that later ones need not bring what it brought.
func (b *Batch) Stored(now time.Time) {
	m := b.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if b.epoch != m.epoch {
		return
	}

	m.devices = withRoom(m.devices)
	for key := range b.devices {
		m.devices[key] = struct{}{}
	}

	m.layouts = withRoom(m.layouts)
	for _, key := range b.Layouts.Keys() {
		m.layouts[key] = struct{}{}
	}

	m.holdings = withRoom(m.holdings)
	for i := range b.holdings.news {
		h := &b.holdings.news[i]
		stored := storedHolding{holdingState: h.holdingState, renewAt: now.Add(renewAfter(h.Key))}
		if h.IntervalMS != nil {
			stored.IntervalMS = new(*h.IntervalMS) // the event's own pointer would keep all its numbers in memory
		}
		m.holdings[h.Key] = stored
	}
}

// withRoom returns the map, or a new one if it is nil or full.
func withRoom[V any](remembered map[int64]V) map[int64]V {
	if remembered == nil || len(remembered) >= maxRemembered {
		return map[int64]V{}
	}
	return remembered
}
