package health

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
)

// Each XID reaches the kernel log, NVML or both, up to a tick apart. The producer restarts at random, and then reads
// the whole log again, with times that its clock may have shifted.
func TestEachXIDIsOneEvent(t *testing.T) {
	const pci, ticks = "0000:10:00.0", 12
	cards := []card.Card{{Identity: card.Identity{Vendor: card.NVIDIA, UUID: "GPU-a", PCI: pci}}}
	rapid.Check(t, func(t *rapid.T) {
		var lines [ticks + 1][]kernlog.XID
		var fromNVML [ticks + 1][]card.XID
		count, start := rapid.IntRange(0, 20).Draw(t, "count"), time.Unix(1e9, 0)
		for i := range count {
			// The code says which sources tell of it: halves of two XIDs with one code cannot be told from one XID.
			code, at := rapid.Int64Range(1, 3).Draw(t, "code"), rapid.IntRange(0, ticks-1).Draw(t, "tick")
			if code&1 != 0 {
				at := at + rapid.IntRange(0, 1).Draw(t, "log delay")
				lines[at] = append(lines[at], kernlog.XID{Key: fmt.Sprint(i), PCI: pci, Code: code, Time: start.Add(time.Duration(at) * time.Second)})
			}
			if code&2 != 0 {
				at := at + rapid.IntRange(0, 1).Draw(t, "NVML delay")
				fromNVML[at] = append(fromNVML[at], card.XID{PCI: pci, Code: code})
			}
		}
		tracker, reported := &Tracker{}, map[string]bool{}
		tracker.Resume("boot", start)
		var log []kernlog.XID
		for tick := range ticks + 1 {
			read := lines[tick]
			if rapid.Bool().Draw(t, "restart") {
				tracker, read = restarted(t, tracker), append(log[:len(log):len(log)], read...)
			}
			for _, f := range tracker.XIDs("n1", start.Add(time.Duration(tick)*time.Second), time.Minute, cards, read, fromNVML[tick]) {
				reported[fmt.Sprint(f.ID, f.Time.UnixMicro())] = true
			}
			for _, x := range lines[tick] {
				x.Backlog, x.Time = true, x.Time.Add(-time.Second)
				log = append(log, x)
			}
		}
		require.Len(t, reported, count)
	})
}

func restarted(t *rapid.T, old *Tracker) *Tracker {
	saved, err := json.Marshal(old)
	require.NoError(t, err)
	tracker := &Tracker{}
	require.NoError(t, json.Unmarshal(saved, tracker))
	tracker.Resume(old.Boot, time.Time{})
	return tracker
}
