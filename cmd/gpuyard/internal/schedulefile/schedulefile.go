// Package schedulefile reads memory schedules as people write them, in JSON or YAML, and draws them.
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
	return use(path, false, func(stated schedule.Record) (schedule.Projection, error) { return compose(stated, reorder) })
}

// Verify reads a whole projection, and checks every stage and the fingerprint.
func Verify(path string) (schedule.Projection, error) { return use(path, true, schedule.Verify) }

// Load reads a job's schedule: either inputs, or a projection, which must then verify.
func Load(path string) (schedule.Projection, error) {
	return use(path, false, func(stated schedule.Record) (schedule.Projection, error) {
		if stated.Fingerprint == "" {
			return compose(stated, false)
		}
		return schedule.Verify(stated)
	})
}

func use(path string, complete bool, project func(schedule.Record) (schedule.Projection, error)) (p schedule.Projection, err error) {
	file, err := yamlfile.Read(path, format)
	if err != nil {
		return p, err
	}
	stated, err := parse(file, complete)
	if err != nil {
		return p, err
	}
	p, err = project(stated)
	return p, file.Wrap(err)
}

func compose(stated schedule.Record, reorder bool) (schedule.Projection, error) {
	if stated.Schema != "" && stated.Schema != schedule.Schema {
		return schedule.Projection{}, fmt.Errorf("schema is %q: write %s, or leave the key out", stated.Schema, schedule.Schema)
	}
	plan := stated.Plan()
	if reorder {
		plan = schedule.Reorder(plan)
	}
	p, err := schedule.Compose(plan)
	if err != nil {
		return p, err
	}
	r := p.Record()
	r.AttemptID, r.DeviceOrdinal, r.GrantID, r.GrantBytes = stated.AttemptID, stated.DeviceOrdinal, stated.GrantID, stated.GrantBytes
	return schedule.Verify(r)
}
