package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console"
)

func TestAdviceThatStandsIsListedAfterTheDayOnWhichItWasGiven(t *testing.T) {
	t.Parallel()
	step := func(name string, step events.MigrationStep, daysAgo int) events.Event {
		return &events.Migration{
			Envelope:    source.Next(events.TypeMigration, time.Now().AddDate(0, 0, -daysAgo)),
			MigrationID: name,
			Workload:    "docker:u/" + name,
			Step:        step,
			Advice:      true,
		}
	}
	s := start(t, console.Config{}, []events.Event{
		step("standing", events.StepProposed, 9),
		step("outdated", events.StepProposed, 9),
		step("outdated", events.StepExpired, 8),
	})

	assert.NotContains(t, s.shows(t, "/migrations?range=24h", "u/standing").text(), "u/outdated")
}
