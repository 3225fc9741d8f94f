package moves

import (
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

// Vacancy is what has been announced as emptied on one node. Keep its JSON keys.
type Vacancy struct {
	decide.Vacancy
	// Changed is when it last changed.
	Changed time.Time `json:"changed"`
	// Unsent holds the actions that the stream may not have yet.
	Unsent []events.Action `json:"unsent,omitempty"`
}
