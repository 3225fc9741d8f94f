package store

import (
	"time"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// A mark says that a batch wrote samples to an hour. For live ones it names each node with its
// earliest sample, so that one that is late has only its own GPUs summed again.
type mark struct {
	Hour
	nodes    []string
	earliest []time.Time
}

const insertMark = `INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest) VALUES ($1, $2, $3, $4)`

// marksOf returns a mark for each hour of sorted entries' measurements.
func marksOf(won []entry) (marks []mark) {
	named := map[string]bool{}
	for _, e := range won {
		if e.node == "" {
			continue
		}
		at := time.UnixMicro(e.key.timeUS)
		hour := Hour{StartUnix: at.Truncate(time.Hour).Unix(), Imported: e.series == imports}
		if len(marks) == 0 || marks[len(marks)-1].Hour != hour {
			marks = append(marks, mark{Hour: hour})
			clear(named)
		}
		if m := &marks[len(marks)-1]; !hour.Imported && !named[e.node] {
			named[e.node] = true
			m.nodes, m.earliest = append(m.nodes, pgcopy.Clean(e.node)), append(m.earliest, at)
		}
	}
	return marks
}
