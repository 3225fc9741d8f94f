// Package schedulefile reads memory schedules as people write them, in JSON or YAML, and draws them.
//
// A file holds either the inputs of a schedule, or a whole projection: the inputs with every stage and a fingerprint.
package schedulefile

import (
	"fmt"

	"github.com/gpuyard/gpuyard/internal/yamlfile"
	"github.com/gpuyard/gpuyard/libs/schedule"
)

var format = yamlfile.Format{Name: "schedule", MaxBytes: 1 << 20, AlwaysTidy: true}

// Compose reads a file's inputs, and works out its stages. Stages that the file already states are
// worked out afresh. With reorder, the producers take the order that has the least peak.
func Compose(path string, reorder bool) (schedule.Projection, error) {
	return project(path, false, func(stated schedule.Record) (schedule.Projection, error) {
		return compose(stated, reorder)
	})
}

// Verify reads a whole projection, and checks every stage and the fingerprint.
func Verify(path string) (schedule.Projection, error) { return project(path, true, schedule.Verify) }

// Load reads a job's schedule: either inputs, or a projection, which must then verify.
func Load(path string) (schedule.Projection, error) {
	return project(path, false, func(stated schedule.Record) (schedule.Projection, error) {
		if stated.Fingerprint == "" {
			return compose(stated, false)
		}
		return schedule.Verify(stated)
	})
}

// projector makes a projection of what a file states.
type projector func(stated schedule.Record) (schedule.Projection, error)

// project reads a file and gives its content to build. With complete, the file must have every key of a projection.
// Each error names the file.
func project(path string, complete bool, build projector) (schedule.Projection, error) {
	file, err := yamlfile.Read(path, format)
	if err != nil {
		return schedule.Projection{}, err
	}
	stated, err := parse(file, complete)
	if err != nil {
		return schedule.Projection{}, err
	}

	projection, err := build(stated)
	return projection, file.Wrap(err)
}

// compose works out the stages from the inputs that a file states.
func compose(stated schedule.Record, reorder bool) (schedule.Projection, error) {
	if stated.Schema != "" && stated.Schema != schedule.Schema {
		err := fmt.Errorf("schema is %q: write %s, or leave the key out", stated.Schema, schedule.Schema)
		return schedule.Projection{}, err
	}

	plan := stated.Plan()
	if reorder {
		plan = schedule.Reorder(plan)
	}
	projection, err := schedule.Compose(plan)
	if err != nil {
		return projection, err
	}

	// The file's binding to a grant is kept, and Verify checks it against the new peak.
	record := projection.Record()
	record.AttemptID = stated.AttemptID
	record.DeviceOrdinal = stated.DeviceOrdinal
	record.GrantID = stated.GrantID
	record.GrantBytes = stated.GrantBytes
	return schedule.Verify(record)
}
