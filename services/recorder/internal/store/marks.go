package store

import (
	"time"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// A mark says that a batch wrote samples to an hour. For live ones it names each node with its
// earliest sample, so that a node that is late has only its own GPUs summed again.
type mark struct {
	Hour
	nodes    []string
	earliest []time.Time // for each of the nodes
}

const insertMark = `INSERT INTO gpuyard_store.dirty_hours (hour, imported, nodes, earliest) VALUES ($1, $2, $3, $4)`

// marksOf returns a mark for each hour in which sorted entries have measurements.
func marksOf(entries []entry) (marks []mark) {
	named := map[string]bool{} // the nodes of the last mark
	for _, e := range entries {
		if e.node == "" {
			continue
		}

		at := time.UnixMicro(e.key.timeUS)
		hour := Hour{StartUnix: at.Truncate(time.Hour).Unix(), Imported: e.series.imported}
		if len(marks) == 0 || marks[len(marks)-1].Hour != hour {
			marks = append(marks, mark{Hour: hour})
			clear(named)
		}

		if !hour.Imported && !named[e.node] {
			named[e.node] = true
			last := &marks[len(marks)-1]
			last.nodes = append(last.nodes, pgcopy.Clean(e.node))
			last.earliest = append(last.earliest, at)
		}
	}
	return marks
}
